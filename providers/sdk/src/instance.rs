use crate::{Instance, InstanceState};

impl Instance {
    /// An instance of which nothing else is known. Fill in the rest with `..Instance::new(…)`.
    /// As it is, it serves for a terminated one that was asked for by id.
    pub fn new(id: impl Into<String>, state: InstanceState) -> Self {
        Self {
            id: id.into(),
            nonce: String::new(),
            zone: String::new(),
            instance_type: String::new(),
            state,
            fault: None,
            dns_name: None,
            addresses: Vec::new(),
            groups: Vec::new(),
            cloud_init_id: None,
        }
    }
}
