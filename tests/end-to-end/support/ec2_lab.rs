//! An EC2 lab of the test's own.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Host, items, output, repository, request, text};

pub struct Ec2Lab {
    folder: TempDir,
    pub endpoint: String,
}

fn tool(name: &str) -> Command {
    let mut command = Command::new(repository().join("tests/labs/ec2").join(name));
    command.env("AWS_EC2_METADATA_DISABLED", "true");
    command
}

impl Ec2Lab {
    pub fn up() -> Self {
        let folder = TempDir::new().unwrap();
        let endpoint = output(tool("lab").arg("up").arg(folder.path())).trim().into();
        Self { folder, endpoint }
    }

    pub fn environment(lines: &str) -> String {
        format!("[environments.aws]\nprovider = 'ec2'\ncredentials = {{ type = 'aws' }}\n{lines}\n")
    }

    /// Has the lab's keys and the environment `aws`, and is not started yet.
    pub fn unstarted_host(&self, lines: &str) -> Host {
        let mut host = Host::new();
        let exports = std::fs::read_to_string(self.folder.path().join("env")).unwrap();
        let pairs =
            exports.lines().filter_map(|line| line.strip_prefix("export ")?.split_once('='));
        host.variables.extend(pairs.map(|(name, value)| (name.into(), value.into())));
        host.configure(&Self::environment(lines));
        host
    }

    /// Serving, with its catalog loaded.
    pub fn host(&self, lines: &str) -> Host {
        let mut host = self.unstarted_host(lines);
        host.start();
        host.settle();
        host
    }

    fn control(&self, method: &str, name: &str, body: &Value) -> Value {
        let reply = request(method, &format!("{}/_lab/{name}", self.endpoint), &[], body);
        assert_eq!(reply.status(), 200, "{}", reply.body());
        serde_json::from_str(reply.body()).unwrap()
    }

    pub fn configure(&self, changes: &Value) {
        self.control("POST", "config", changes);
    }

    pub fn stats(&self) -> Value {
        self.control("GET", "stats", &json!({}))
    }

    pub fn reset_stats(&self) {
        self.control("POST", "reset-stats", &json!({}));
    }

    pub fn live(&self) -> BTreeSet<String> {
        items(&self.stats()["live"]).iter().map(text).collect()
    }

    /// A call through boto3.
    pub fn call(&self, operation: &str, arguments: &Value) -> Value {
        let reply =
            output(tool("call").arg(self.folder.path()).arg(operation).arg(arguments.to_string()));
        serde_json::from_str(&reply).unwrap()
    }

    pub fn instance(&self, id: &Value) -> Value {
        self.call("describe_instances", &json!({"InstanceIds": [id]}))["Reservations"][0]["Instances"][0].clone()
    }

    /// The security groups that have a mark of Hostler's.
    pub fn groups(&self) -> Vec<Value> {
        let marked = json!({"Filters": [{"Name": "tag-key", "Values": ["hostler:environment"]}]});
        items(&self.call("describe_security_groups", &marked)["SecurityGroups"]).to_vec()
    }
}

impl Drop for Ec2Lab {
    fn drop(&mut self) {
        _ = tool("lab").arg("down").arg(self.folder.path()).status();
    }
}
