//! The scripted cloud's volumes. Each change shows at once, unless a script says otherwise.

use serde_json::{Value, json};

use super::world::{Answer, World, refuse};
use crate::support::{items, text};

pub(super) fn detach(volume: &mut Value, instance: &str) {
    volume["attachments"].as_array_mut().unwrap().retain(|one| one["instance"] != instance);
}

impl World {
    pub fn create_volume(&mut self, request: &Value) -> Answer {
        if let Some(first) = self.earlier("idempotent-volumes", &self.volumes, request).pop() {
            return Ok(first);
        }
        let id = format!("v-{:03}", self.volumes_created);
        self.volumes_created += 1;
        let mut volume = self.newborn_volume.clone();
        for key in ["nonce", "name", "size_mib", "zone", "mark", "options"] {
            volume[key] = request[key].clone();
        }
        (volume["id"], volume["attachments"]) = (id.as_str().into(), json!([]));
        self.hidden.extend(self.hide_new.then(|| id.clone()));
        self.volumes.insert(id, volume.clone());
        Ok(volume)
    }

    pub fn list_volumes(&self, call: &Value) -> Answer {
        Ok(self.page("volumes", &self.volumes, call))
    }

    pub fn attach_volume(&mut self, call: &Value) -> Answer {
        let (id, instance) = (text(&call["volume"]), text(&call["instance"]));
        let (Some(volume), Some(to)) = (self.volumes.get_mut(&id), self.instances.get(&instance))
        else {
            return refuse("not-ready", "no such volume or instance");
        };
        match items(&volume["attachments"]) {
            [one] if one["instance"] == instance => return Ok(Value::Null),
            [] if volume["state"] == "ready" => {}
            _ => return refuse("not-ready", "the volume is not available"),
        }
        if volume["zone"] != to["zone"] {
            return refuse("invalid", "the volume is in another zone");
        }
        volume["attachments"] = json!([{
            "instance": instance, "state": "attached", "read_only": call["read_only"],
            "device_name": "/dev/vdb", "device_link": format!("/dev/disk/by-id/{id}"),
        }]);
        Ok(Value::Null)
    }

    pub fn detach_volume(&mut self, call: &Value) -> Answer {
        if let Some(volume) = self.volumes.get_mut(&text(&call["volume"])) {
            detach(volume, &text(&call["instance"]));
        }
        Ok(Value::Null)
    }

    pub fn delete_volume(&mut self, call: &Value) -> Answer {
        let id = text(&call["volume"]);
        if self.volumes.get(&id).is_some_and(|one| !items(&one["attachments"]).is_empty()) {
            return refuse("not-ready", "the volume is attached");
        }
        self.volumes_deleted.extend(self.volumes.remove(&id).map(|_| id));
        Ok(Value::Null)
    }
}
