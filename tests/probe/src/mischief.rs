//! What a faulty provider might do. Each returns an error that tells what came of it.

use std::hint::black_box;
use std::time::Duration;

use hostler_sdk::http::Request;
use hostler_sdk::{Error, state};
use serde_json::Value;

pub fn commit(what: &str, order: &Value) -> Error {
    let target = order["target"].as_str().unwrap_or_default();
    Error::invalid(match what {
        "trap" => panic!("the probe was told to"),
        "spin" => loop {
            black_box(());
        },
        "sleep" => {
            std::thread::sleep(Duration::from_secs(3600));
            "woke up".into()
        }
        "hoard-memory" => {
            let hoard: Vec<_> = (0..1024).map(|_| black_box(vec![1_u8; 1 << 20])).collect();
            format!("holds {} MiB", hoard.len())
        }
        "hoard-handles" => {
            let hoard: Vec<_> = (0..10_000).map(|_| wasip2::http::types::Fields::new()).collect();
            format!("holds {} handles", hoard.len())
        }
        "hoard-state" => {
            let value = "x".repeat(1_000_000);
            let stored = (0..100).try_for_each(|key| state::put(&key.to_string(), &value));
            stored.map_or_else(|error| error.message, |()| "stored it all".into())
        }
        "flood-log" => {
            (0..100_000).for_each(|line| println!("flood {line} \x1b[2J"));
            "printed it all".into()
        }
        "pry" => {
            let file = std::fs::read_to_string(target).is_ok();
            let socket =
                std::net::TcpStream::connect(order["socket"].as_str().unwrap_or_default()).is_ok();
            format!("file {file}, socket {socket}, variables {}", std::env::vars().count())
        }
        "fetch" => match Request::get(target).header("authorization", "Bearer its-own").send() {
            Ok(reply) => {
                format!("fetched {} {}", reply.status, String::from_utf8_lossy(&reply.body))
            }
            Err(error) => error.message,
        },
        _ => format!("fails after the cloud has answered: {what}"),
    })
}
