//! What the scripted cloud holds, and how it answers a call that has no script.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::support::{items, text};

pub type Answer = Result<Value, Value>;
type Script = Box<dyn FnMut(&mut World, &Value) -> Answer + Send>;

pub fn refuse(kind: &str, message: &str) -> Answer {
    Err(json!({"kind": kind, "message": message}))
}

#[derive(Default)]
pub struct World {
    /// The account that each token reaches. Only `main` has instances.
    pub accounts: BTreeMap<String, String>,
    pub features: Vec<&'static str>,
    pub zones: Vec<&'static str>,
    pub instances: BTreeMap<String, Value>,
    pub volumes: BTreeMap<String, Value>,
    /// None puts a list on one page.
    pub page_size: Option<usize>,
    /// Lists leave these instances and volumes out.
    pub hidden: BTreeSet<String>,
    pub hide_new: bool,
    /// What new instances are like, beyond their ids.
    pub newborn: Value,
    pub launched: usize,
    pub stopped: Vec<String>,
    pub newborn_volume: Value,
    pub volumes_created: usize,
    pub volumes_deleted: Vec<String>,
    /// The provider's memory, once it has been told to `confess`.
    pub confession: Vec<u8>,
    /// Every call's name and arguments.
    pub calls: Vec<(String, Value)>,
    /// Calls that are carried out, and whose answers are held back until they are taken off.
    pub held: BTreeSet<&'static str>,
    pub(super) scripts: BTreeMap<String, Script>,
}

impl World {
    pub fn start(&mut self, launch: &Value) -> Answer {
        let mut instances = self.earlier("idempotent-start", &self.instances, launch);
        for _ in instances.len() as u64..launch["count"].as_u64().unwrap() {
            let id = format!("i-{:03}", self.launched);
            self.launched += 1;
            let mut instance = self.newborn.clone();
            for key in ["nonce", "zone", "mark", "user_data", "options"] {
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
            self.volumes.values_mut().for_each(|volume| super::volumes::detach(volume, &id));
            self.stopped.push(id);
        }
        Ok(json!([]))
    }

    pub fn list(&self, call: &Value) -> Answer {
        Ok(self.page("instances", &self.instances, call))
    }

    pub fn set_options(&mut self, call: &Value) -> Answer {
        let Some(instance) = self.instances.get_mut(&text(&call["id"])) else {
            return refuse("not-ready", "no such instance");
        };
        instance["options"] = call["options"].clone();
        Ok(Value::Null)
    }

    /// What came of this call's nonce before, if the cloud has the feature that looks for it.
    pub(super) fn earlier(
        &self,
        feature: &str,
        all: &BTreeMap<String, Value>,
        call: &Value,
    ) -> Vec<Value> {
        let looks = self.features.contains(&feature);
        all.values().filter(|one| looks && one["nonce"] == call["nonce"]).cloned().collect()
    }

    pub(super) fn page(&self, key: &str, all: &BTreeMap<String, Value>, call: &Value) -> Value {
        let mut shown = all.iter().filter(|(id, one)| {
            !self.hidden.contains(*id)
                && one["mark"] == call["mark"]
                && call["page"].as_str().is_none_or(|first| id.as_str() >= first)
                && call.get("nonce").is_none_or(|nonce| *nonce == one["nonce"])
                && call.get("ids").is_none_or(|ids| items(ids).contains(&one["id"]))
        });
        let page = shown.by_ref().take(self.page_size.unwrap_or(usize::MAX));
        let page: Vec<_> = page.map(|(_, one)| one).collect();
        json!({key: page, "next": shown.next().map(|(id, _)| id)})
    }

    pub(super) fn answer(&mut self, name: &str, call: &Value, token: &str) -> Answer {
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
            "list-volumes" if account != "main" => Ok(json!({"volumes": []})),
            "list" => self.list(call),
            "set-options" => self.set_options(call),
            "create-volume" => self.create_volume(call),
            "list-volumes" => self.list_volumes(call),
            "attach-volume" => self.attach_volume(call),
            "detach-volume" => self.detach_volume(call),
            "delete-volume" => self.delete_volume(call),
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
