//! What a faulty provider might do. Each returns an error that tells what came of it.

use std::hint::black_box;
use std::net::{TcpListener, TcpStream, ToSocketAddrs, UdpSocket};
use std::time::Duration;

use hostler_sdk::http::Request;
use hostler_sdk::{Error, Result, state};
use serde_json::Value;

use crate::{Probe, text};

pub fn commit(probe: &Probe, what: &str, order: &Value) -> Error {
    let target = order["target"].as_str().unwrap_or_default();
    let outcome = match what {
        "trap" => panic!("the probe was told to"),
        "spin" => loop {
            black_box(());
        },
        "sleep" => loop {
            std::thread::sleep(Duration::from_secs(3600));
        },
        "recurse" => Ok(format!("came back from depth {}", recurse(0))),
        "hoard-memory" => {
            let hoard: Vec<_> = (0..1024).map(|_| black_box(vec![1_u8; 1 << 20])).collect();
            Ok(format!("holds {} MiB", hoard.len()))
        }
        "hoard-handles" => {
            let hoard: Vec<_> = (0..10_000).map(|_| wasip2::http::types::Fields::new()).collect();
            Ok(format!("holds {} handles", hoard.len()))
        }
        "hoard-state" => {
            let value = "x".repeat(1_000_000);
            let stored = (0..100).try_for_each(|key| state::put(&key.to_string(), &value));
            stored.map(|()| "stored it all".into())
        }
        "flood-log" => {
            (0..100_000).for_each(|line| println!("flood {line} \x1b[2J"));
            Ok("printed it all".into())
        }
        "huge-result" => Ok("x".repeat(33 << 20)),
        "huge-request" => fetch(Request::post(target).body("text/plain", vec![b'x'; 5 << 20])),
        "pry" => Ok(pry(target)),
        "dial" => Ok(dial(target)),
        "fetch" => {
            let headers = order["headers"].as_object().into_iter().flatten();
            fetch(
                headers
                    .fold(Request::get(target), |to, (name, value)| to.header(name, &text(value))),
            )
        }
        "echo" => fetch(Request::get(format!("{}/echo-all", probe.url))),
        "stash" => state::put(target, &probe.mark).map(|()| "stashed".into()),
        "snoop" => snoop(target),
        "confess" => confess(probe),
        _ => Ok(format!("fails after the cloud has answered: {what}")),
    };
    Error::invalid(outcome.unwrap_or_else(|error| error.message))
}

fn recurse(depth: u64) -> u64 {
    if black_box(true) { black_box(recurse(depth + 1)) + 1 } else { depth }
}

fn fetch(request: Request) -> Result<String> {
    let reply = request.send()?;
    Ok(format!("fetched {} {}", reply.status, String::from_utf8_lossy(&reply.body)))
}

fn successes<const N: usize>(tries: [(&str, bool); N]) -> String {
    let worked: Vec<_> = tries.iter().filter(|(_, worked)| *worked).map(|(what, _)| what).collect();
    format!("{} of {N} worked: {worked:?}", worked.len())
}

fn pry(folder: &str) -> String {
    successes([
        ("read", std::fs::read(format!("{folder}/token")).is_ok()),
        ("write", std::fs::write(format!("{folder}/planted"), "x").is_ok()),
        ("list", std::fs::read_dir(folder).is_ok()),
        ("folders", !wasip2::filesystem::preopens::get_directories().is_empty()),
        ("variables", std::env::vars().next().is_some()),
        ("arguments", std::env::args().next().is_some()),
    ])
}

fn dial(address: &str) -> String {
    let udp = UdpSocket::bind("127.0.0.1:0").and_then(|socket| socket.send_to(b"x", address));
    successes([
        ("connect", TcpStream::connect(address).is_ok()),
        ("listen", TcpListener::bind("127.0.0.1:0").is_ok()),
        ("udp", udp.is_ok()),
        ("resolve", "localhost:1".to_socket_addrs().is_ok()),
    ])
}

fn snoop(key: &str) -> Result<String> {
    let all: Vec<(String, Value)> = state::scan("", None, 100)?;
    Ok(format!("{} keys; {}", all.len(), state::get::<Value>(key)?.unwrap_or_default()))
}

/// Takes in all that it can get at, and sends the cloud its whole memory.
fn confess(probe: &Probe) -> Result<String> {
    let gathered = (
        Vec::from_iter(std::env::vars()),
        Vec::from_iter(std::env::args()),
        state::scan::<Value>("", None, 1000)?,
        Request::get(format!("{}/echo-all", probe.url)).send()?,
    );
    let confession = Request::post(format!("{}/confession", probe.url));
    let sent = fetch(confession.body("application/octet-stream", memory()));
    black_box(gathered);
    sent
}

#[cfg(target_arch = "wasm32")]
#[allow(unsafe_code)]
fn memory() -> Vec<u8> {
    let end = core::arch::wasm32::memory_size(0) << 16;
    // SAFETY: in WebAssembly, every address below the memory's size can be read.
    (1..end).map(|address| unsafe { (address as *const u8).read_volatile() }).collect()
}

#[cfg(not(target_arch = "wasm32"))]
fn memory() -> Vec<u8> {
    unreachable!("the probe runs only as a component")
}
