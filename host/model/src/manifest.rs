//! What a provider says of itself. It informs the host and grants nothing.

use jsonschema::error::ValidationErrorKind;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::text::{plain, suggest};
use crate::{Invalid, invalid};

/// A provider's settings, or a machine's options.
pub type Object = serde_json::Map<String, Value>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Manifest {
    pub name: String,
    pub version: String,
    pub description: String,
    #[schema(value_type = Object)]
    pub settings_schema: Schema,
    #[schema(value_type = Object)]
    pub options_schema: Schema,
    /// None without the `storage` interface.
    #[schema(value_type = Option<Object>)]
    pub volume_options_schema: Option<Schema>,
    pub endpoints: Vec<String>,
    pub start_batch: u32,
    pub id_batch: u32,
    pub max_user_data_bytes: u32,
    pub features: Vec<String>,
    /// The optional interfaces that the component exports.
    pub interfaces: Vec<Interface>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Interface {
    Firewall,
    PublicAddresses,
    LiveOptions,
    Storage,
}

#[derive(Clone, Copy, Debug, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Feature {
    IdempotentStart,
    PartialStart,
    Spot,
    IdempotentVolumes,
    ReadOnlyVolumes,
}

impl Manifest {
    pub fn has(&self, feature: Feature) -> bool {
        self.features.iter().any(|word| word == <&str>::from(feature))
    }

    pub fn exports(&self, interface: Interface) -> bool {
        self.interfaces.contains(&interface)
    }
}

/// A JSON Schema. The format `hostler-duration` is a duration such as `90s`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Schema(Value);

/// Why an object does not fit a schema, and the key to blame.
#[derive(Debug)]
pub struct Misfit {
    pub key: Option<String>,
    pub cause: Invalid,
}

impl Schema {
    pub fn parse(json: &str) -> Result<Self, Invalid> {
        let schema = Self(serde_json::from_str(json).map_err(|error| invalid!("{error}"))?);
        schema.validator()?;
        Ok(schema)
    }

    fn validator(&self) -> Result<jsonschema::Validator, Invalid> {
        let is_duration = |text: &str| humantime::parse_duration(text).is_ok();
        jsonschema::options()
            .with_format("hostler-duration", is_duration)
            .should_validate_formats(true)
            // The schema is untrusted, and this engine cannot be made to backtrack.
            .with_pattern_options(jsonschema::PatternOptions::regex())
            .build(&self.0)
            .map_err(|error| Invalid(plain(&error.to_string(), 300)))
    }

    pub fn check(&self, object: &Object) -> Result<(), Misfit> {
        let value = Value::Object(object.clone());
        let validator = self.validator().map_err(|cause| Misfit { key: None, cause })?;
        let Err(error) = validator.validate(&value) else { return Ok(()) };
        let path = error.instance_path().as_str().trim_start_matches('/');
        let key = path.split('/').next().filter(|key| !key.is_empty()).map(String::from);
        let unknown = match error.kind() {
            ValidationErrorKind::AdditionalProperties { unexpected } => unexpected.first(),
            // A schema with no properties refuses the object as a whole.
            ValidationErrorKind::FalseSchema => object.keys().next(),
            _ => None,
        };
        Err(match (key, unknown) {
            (None, Some(unknown)) => {
                let known = self.0["properties"].as_object().into_iter().flat_map(Object::keys);
                let cause = invalid!("unknown key `{unknown}`; {}", suggest(unknown, known));
                Misfit { key: Some(unknown.clone()), cause }
            }
            (None, None) => Misfit { key: None, cause: invalid!("{error}") },
            (key, _) => {
                let example = match &self.0["properties"][path] {
                    wanted if wanted["format"] == "hostler-duration" => r#"; write it like "90s""#,
                    wanted if wanted["type"] == "array" => r#"; write it like ["one", "other"]"#,
                    _ => "",
                };
                Misfit { cause: invalid!("`{path}`: {error}{example}"), key }
            }
        })
    }
}
