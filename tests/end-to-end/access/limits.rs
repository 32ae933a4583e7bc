//! Limits on size and rate, and what a client that misbehaves costs the others.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::json;

use super::{create, holder};
use crate::api::{call_as, send};
use crate::support::{Host, assert_has, eventually};

/// Asks until it is told to slow down, and gives the reason.
fn until_slowed(host: &Host, token: &str) -> String {
    let mut reason = None;
    eventually("it was told to slow down", || {
        let mut replies = (0..200).map(|_| send(host, token, "GET", "/v1/pools", &[], ""));
        reason = replies.find(|reply| reply.status() == 429);
        reason.is_some()
    });
    let reason = reason.unwrap();
    assert_eq!(reason.headers()["retry-after"], "1");
    reason.into_body()
}

#[test]
fn a_token_that_asks_too_often_is_slowed_alone_and_the_cli_waits() {
    let host = Host::serving(&format!("requests-per-second = 2\n{}", Host::demo("")));
    let token = create(&host, "eager");
    assert_has(until_slowed(&host, &token), "the limit is 2 a second");
    assert_eq!(call_as(&host, &host.client().1, "GET", "/v1/pools", "").0, 200);
    holder(&host, &token).run("status");
}

#[test]
fn bad_tokens_are_slowed_and_shut_no_good_one_out() {
    let host = Host::dummy("");
    let token = create(&host, "good");
    assert_has(until_slowed(&host, "wrong"), "wrong tokens from this address");
    for token in [token, host.client().1] {
        assert_eq!(call_as(&host, &token, "GET", "/v1/pools", "").0, 200);
    }
}

#[test]
fn a_body_past_the_limit_is_refused() {
    let host = Host::dummy("");
    let body = json!({"environment": "x".repeat(1 << 20)});
    let (status, problem) = call_as(&host, &host.client().1, "POST", "/v1/wait", body);
    assert_eq!(status, 413);
    assert_has(&problem["error"], "limit");
}

#[test]
fn silent_connections_make_room_for_others() {
    let host = Host::dummy("");
    let connect = |_| TcpStream::connect(host.client().0.trim_start_matches("http://")).unwrap();
    let mut silent: Vec<_> = (0..520).map(connect).collect();
    host.run("status");
    assert_eq!(silent[0].read(&mut [0]).unwrap(), 0);
    silent[519].write_all(b"GET /v1/status HTTP/1.0\r\n\r\n").unwrap();
    assert_has(std::io::read_to_string(&silent[519]).unwrap(), "401");
}

#[test]
fn a_request_whose_body_is_held_back_does_not_outlive_its_token() {
    let host = Host::dummy("");
    let token = create(&host, "slow --role operate");
    let mut socket = TcpStream::connect(host.client().0.trim_start_matches("http://")).unwrap();
    let headers = "content-type: application/json\r\ncontent-length: 2\r\nconnection: close\r\nexpect: 100-continue";
    write!(
        socket,
        "POST /v1/machines HTTP/1.1\r\nauthorization: Bearer {token}\r\n{headers}\r\n\r\n"
    )
    .unwrap();
    let mut invitation = [0; 12];
    socket.read_exact(&mut invitation).unwrap();
    assert_eq!(&invitation, b"HTTP/1.1 100");
    host.run("token revoke slow");
    socket.write_all(b"{}").unwrap();
    assert_has(std::io::read_to_string(socket).unwrap(), "401 Unauthorized");
    assert!(host.machines().is_empty());
}
