//! A cloud that a test scripts, behind the `probe` component. Like Nova, it has no idempotency
//! token, and what it deletes just vanishes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Condvar, LazyLock, Mutex, MutexGuard};

use axum::http::Response;
use axum::http::request::Parts;
use serde_json::{Value, json};

use super::{Host, Server, eventually, items, output, repository, text};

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

type Answer = Result<Value, Value>;
type Script = Box<dyn FnMut(&mut World, &Value) -> Answer + Send>;

pub fn refuse(kind: &str, message: &str) -> Answer {
    Err(json!({"kind": kind, "message": message}))
}

#[derive(Default)]
pub struct World {
    /// The account that each token reaches. Only `main` has instances.
    pub accounts: BTreeMap<String, String>,
    pub zones: Vec<&'static str>,
    pub instances: BTreeMap<String, Value>,
    /// Lists leave these out.
    pub hidden: BTreeSet<String>,
    pub hide_new: bool,
    /// What new instances are like, beyond their ids.
    pub newborn: Value,
    pub launched: usize,
    pub stopped: Vec<String>,
    /// Every call's name and arguments.
    pub calls: Vec<(String, Value)>,
    /// Calls that are carried out, and whose answers are held back until they are taken off.
    pub held: BTreeSet<&'static str>,
    scripts: BTreeMap<String, Script>,
}

impl World {
    pub fn start(&mut self, launch: &Value) -> Answer {
        let mut instances = Vec::new();
        for _ in 0..launch["count"].as_u64().unwrap() {
            let id = format!("i-{:03}", self.launched);
            self.launched += 1;
            let mut instance = self.newborn.clone();
            for key in ["nonce", "zone", "mark", "user_data"] {
                instance[key] = launch[key].clone();
            }
            instance["id"] = id.as_str().into();
            self.hidden.extend(self.hide_new.then(|| id.clone()));
            self.instances.insert(id, instance.clone());
            instances.push(instance);
        }
        Ok(json!({"instances": instances, "complete": true}))
    }

    pub fn stop(&mut self, call: &Value) -> Answer {
        for id in items(&call["ids"]).iter().map(text) {
            self.instances.remove(&id);
            self.stopped.push(id);
        }
        Ok(json!([]))
    }

    pub fn list(&self, call: &Value) -> Answer {
        let shown = self.instances.iter().filter(|(id, instance)| {
            !self.hidden.contains(*id)
                && instance["mark"] == call["mark"]
                && call.get("nonce").is_none_or(|nonce| *nonce == instance["nonce"])
                && call.get("ids").is_none_or(|ids| items(ids).contains(&instance["id"]))
        });
        Ok(json!({"instances": shown.map(|(_, instance)| instance).collect::<Vec<_>>()}))
    }

    fn answer(&mut self, name: &str, call: &Value, token: &str) -> Answer {
        self.calls.push((name.into(), call.clone()));
        let Some(account) = self.accounts.get(token).cloned() else {
            return refuse("unauthorized", "no such token");
        };
        if let Some(mut script) = self.scripts.remove(name) {
            let answer = script(self, call);
            self.scripts.insert(name.into(), script);
            return answer;
        }
        match name {
            "identify" => Ok(account.into()),
            "zones" => Ok(json!(self.zones)),
            "image" => Ok("image-1".into()),
            "list" if account != "main" => Ok(json!({"instances": []})),
            "list" => self.list(call),
            "start" => self.start(call),
            "stop" => self.stop(call),
            "release" => {
                let ids = items(&call["ids"]);
                self.instances
                    .values_mut()
                    .filter(|one| ids.contains(&one["id"]))
                    .for_each(|one| one["mark"] = Value::Null);
                Ok(json!([]))
            }
            _ => Ok(json!([])),
        }
    }
}

pub struct Cloud {
    shared: Arc<(Mutex<World>, Condvar)>,
    pub server: Server,
}

impl Cloud {
    pub fn new() -> Self {
        let world = World {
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
            "echo" => {
                return reply
                    .body(format!(
                        "{:?}",
                        head.headers.get_all("authorization").iter().collect::<Vec<_>>()
                    ))
                    .unwrap();
            }
            "echo-all" => return reply.body(format!("{:?}", head.headers)).unwrap(),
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

    pub fn host(&self, lines: &str) -> Host {
        let mut host = self.unstarted_host(lines);
        host.start();
        host
    }

    pub fn unstarted_host(&self, lines: &str) -> Host {
        let host = Host::new();
        host.write("providers/probe.wasm", Self::component());
        host.write("token", format!("{TOKEN}\n"));
        host.configure(&self.environment(lines));
        host
    }

    /// Has the provider misbehave while it finds an image, and gives what the host made of that.
    pub fn provoke(&self, host: &Host, order: Value) -> String {
        self.on("image", move |_, _| Ok(order.clone()));
        let report = host.command("env check acme --json").output().unwrap().stdout;
        let report: Value = serde_json::from_slice(&report).unwrap();
        let finding = items(&report["acme"]).iter().find(|one| one["check"] == "image").unwrap();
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
