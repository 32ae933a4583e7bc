//! A cloud that a test scripts, behind the `probe` component. Like Nova, it has no idempotency
//! token unless it is given one, and what it deletes just vanishes.

mod volumes;
mod world;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Condvar, LazyLock, Mutex, MutexGuard};

use axum::http::request::Parts;
use axum::http::{HeaderName, Response};
use serde_json::{Value, json};

use super::{Host, Server, eventually, items, output, repository, text};
pub use world::refuse;
use world::{Answer, World};

pub const TOKEN: &str = "probe-secret-5f0c1e";

static PROBE: LazyLock<PathBuf> = LazyLock::new(|| {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("components");
    let build = [
        "build",
        "--locked",
        "-p",
        "hostler-probe",
        "--target=wasm32-wasip2",
        "--profile=component",
    ];
    output(
        Command::new(env!("CARGO"))
            .current_dir(repository())
            .args(build)
            .arg("--target-dir")
            .arg(&target),
    );
    target.join("wasm32-wasip2/component/hostler_probe.wasm")
});

pub struct Cloud {
    shared: Arc<(Mutex<World>, Condvar)>,
    pub server: Server,
}

impl Cloud {
    pub fn new() -> Self {
        Self::with(&[])
    }

    /// With `idempotent-start` or `idempotent-volumes`, which its provider then claims.
    pub fn with(features: &[&'static str]) -> Self {
        let world = World {
            features: features.into(),
            newborn_volume: json!({"state": "ready"}),
            accounts: [(TOKEN.into(), "main".into())].into(),
            zones: vec!["a"],
            newborn: json!({"state": "running", "private": "192.0.2.1"}),
            ..World::default()
        };
        let shared = Arc::new((Mutex::new(world), Condvar::new()));
        let served = shared.clone();
        let server = Server::start(move |head, body| Self::serve(&served, &head, &body));
        Self { shared, server }
    }

    fn serve(
        (world, released): &(Mutex<World>, Condvar),
        head: &Parts,
        body: &[u8],
    ) -> Response<String> {
        let name = head.uri.path().trim_start_matches("/v1/");
        let reply = Response::builder();
        match name {
            "echo-all" => {
                let mut echo = Response::new(format!("{:?}", head.headers));
                for (name, value) in &head.headers {
                    let name: HeaderName = format!("x-echo-{name}").parse().unwrap();
                    echo.headers_mut().append(name, value.clone());
                }
                return echo;
            }
            "confession" => {
                world.lock().unwrap().confession = body.into();
                return Response::default();
            }
            "redirect" => {
                return reply
                    .status(307)
                    .header("location", head.uri.query().unwrap())
                    .body(String::new())
                    .unwrap();
            }
            "huge" => return reply.body("x".repeat(33 << 20)).unwrap(),
            _ => {}
        }
        let header = |name| head.headers.get(name).map(|value| value.to_str().unwrap());
        let token = header("x-api-key")
            .or(header("x-auth-token"))
            .or(header("authorization").and_then(|value| value.strip_prefix("Bearer ")));
        let mut world = world.lock().unwrap();
        let answer = world.answer(
            name,
            &serde_json::from_slice(body).unwrap_or_default(),
            token.unwrap_or_default(),
        );
        if world.held.contains(name) {
            drop(released.wait_while(world, |world| world.held.contains(name)));
        }
        match answer {
            Ok(value) => reply.body(value.to_string()),
            Err(error) if error["kind"] == "unauthorized" => {
                reply.status(401).body(error.to_string())
            }
            Err(error) => reply.status(400).body(error.to_string()),
        }
        .unwrap()
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.shared.0.lock().unwrap()
    }

    pub fn on(
        &self,
        call: &str,
        script: impl FnMut(&mut World, &Value) -> Answer + Send + 'static,
    ) {
        self.world().scripts.insert(call.into(), Box::new(script));
    }

    pub fn behave(&self, call: &str) {
        let mut world = self.world();
        world.scripts.remove(call);
        world.held.remove(call);
        self.shared.1.notify_all();
    }

    pub fn hold(&self, call: &'static str) {
        self.world().held.insert(call);
    }

    pub fn calls(&self, name: &str) -> usize {
        self.world().calls.iter().filter(|(called, _)| called == name).count()
    }

    /// Waits until this many more calls of a kind have come.
    #[track_caller]
    pub fn await_calls(&self, name: &str, more: usize) {
        let enough = self.calls(name) + more;
        eventually(&format!("{more} more `{name}` calls came"), || self.calls(name) >= enough);
    }

    pub fn launched(&self) -> usize {
        self.world().launched
    }

    pub fn stopped(&self) -> Vec<String> {
        self.world().stopped.clone()
    }

    pub fn live(&self) -> BTreeSet<String> {
        self.world().instances.keys().cloned().collect()
    }

    /// The environment `acme`, with these lines too.
    pub fn environment(&self, lines: &str) -> String {
        let mut table = format!(
            "provider = 'probe'\nfirewall = 'none'\nendpoints = {{ api = '{}/v1' }}\n{lines}\n",
            self.server.url
        );
        for (key, value) in [
            ("credentials", "{ type = 'bearer', token-file = 'token' }"),
            ("audit-interval", "'300ms'"),
        ] {
            if !lines.contains(key) {
                table += &format!("{key} = {value}\n");
            }
        }
        format!("[environments.acme]\n{table}")
    }

    pub fn component() -> Vec<u8> {
        std::fs::read(&*PROBE).unwrap()
    }

    /// The component, claiming this cloud's features.
    pub fn provider(&self) -> Vec<u8> {
        let mut component = Self::component();
        for feature in &self.world().features {
            let dormant = feature.to_uppercase().into_bytes();
            let at = component.windows(dormant.len()).position(|bytes| bytes == dormant).unwrap();
            component[at..][..dormant.len()].make_ascii_lowercase();
        }
        component
    }

    pub fn host(&self, lines: &str) -> Host {
        let mut host = self.unstarted_host(lines);
        host.start();
        host
    }

    pub fn unstarted_host(&self, lines: &str) -> Host {
        let host = Host::new();
        host.write("providers/probe.wasm", self.provider());
        host.write("token", format!("{TOKEN}\n"));
        host.configure(&self.environment(lines));
        host
    }

    /// Has the provider misbehave while it finds an image, and gives what the host made of that.
    pub fn provoke(&self, host: &Host, order: Value) -> String {
        self.provoke_in(host, "acme", order)
    }

    pub fn provoke_in(&self, host: &Host, environment: &str, order: Value) -> String {
        self.on("image", move |_, _| Ok(order.clone()));
        let report =
            host.command(&format!("env check {environment} --json")).output().unwrap().stdout;
        let report: Value = serde_json::from_slice(&report).unwrap();
        let finding =
            items(&report[environment]).iter().find(|one| one["check"] == "image").unwrap();
        assert_eq!(finding["ok"], false, "{finding}");
        text(&finding["detail"])
    }
}

impl Drop for Cloud {
    fn drop(&mut self) {
        if let Ok(mut world) = self.shared.0.lock() {
            world.held.clear();
        }
        self.shared.1.notify_all();
    }
}
