//! `hostler provider inspect`: what a component says of itself, and how to configure it.

use anyhow::Result;
use hostler_model::manifest::{Interface, Manifest, Schema};
use hostler_model::text::{plain, some_of};
use serde::Serialize;
use serde_json::{Value, json};

use super::load::{self, Found};
use crate::home::Home;
use crate::output;

const CREDENTIALS: &str = r#"# Choose a credential. These bring their cloud's endpoints:
# credentials = { type = "aws", region = "…" }
# credentials = { type = "openstack", cloud = "…" }
# These need the URLs below:
# credentials = { type = "bearer", token-env = "NAME_TOKEN" }
# credentials = { type = "header", name = "X-Api-Key", value-env = "NAME_TOKEN" }
# credentials = { type = "client-certificate", certificate-file = "…", key-file = "…" }"#;

#[derive(clap::Args)]
pub struct Options {
    /// A provider's name, or a component's file
    #[arg(value_name = "NAME|FILE")]
    provider: String,
    /// Print only the configuration, to add to hostler.toml
    #[arg(long)]
    toml: bool,
}

#[derive(Serialize)]
pub struct Report<'a> {
    name: &'a str,
    source: &'a str,
    digest: &'a str,
    manifest: &'a Manifest,
    /// An environment to paste into `hostler.toml`.
    pub configuration: String,
}

pub async fn run(options: Options, home: &Home, json: bool) -> Result<()> {
    let found = load::find(home, &options.provider).await?;
    let report = Report::of(&found);
    if json {
        return output::json(&report);
    }
    // The file that it is added to may not end its last line.
    let block = format!("\n{}", report.configuration.trim_end());
    Ok(output::say(if options.toml { block } else { report.words() })?)
}

impl<'a> Report<'a> {
    pub fn of(Found { name, source, loaded }: &'a Found) -> Self {
        let manifest = loaded.component.manifest();
        let configuration = configuration(name, manifest);
        Self { name, source, digest: &loaded.digest, manifest, configuration }
    }

    fn words(&self) -> String {
        let manifest = self.manifest;
        let list =
            |words: &[String]| if words.is_empty() { "none".into() } else { words.join(", ") };
        let optional = manifest.interfaces.iter().map(Interface::to_string);
        let limits = format!(
            "instances in a start: {}; ids in a call: {}; bytes of user data: {}",
            manifest.start_batch, manifest.id_batch, manifest.max_user_data_bytes
        );
        let facts = [
            ("Provider", format!("{} {}", manifest.name, manifest.version)),
            ("Description", manifest.description.clone()),
            ("Source", self.source.into()),
            ("Digest", self.digest.into()),
            ("Interfaces", some_of(["compute".into()].into_iter().chain(optional), 9)),
            ("Features", list(&manifest.features)),
            ("Endpoints", list(&manifest.endpoints)),
            ("Limits", limits),
        ];
        let mut parts =
            vec![output::table(["", ""], facts.map(|(what, fact)| [what.into(), fact]))];
        for (title, schema) in [
            ("SETTING", Some(&manifest.settings_schema)),
            ("MACHINE OPTION", Some(&manifest.options_schema)),
            ("VOLUME OPTION", manifest.volume_options_schema.as_ref()),
        ] {
            let keys = schema.map(keys).unwrap_or_default();
            if !keys.is_empty() {
                let header = [title, "TYPE", "DEFAULT", "DESCRIPTION"];
                parts.push(output::table(header, keys.into_iter().map(Key::row)));
            }
        }
        parts.push(format!("# For hostler.toml:\n{}", self.configuration.trim_end()));
        parts.join("\n\n")
    }
}

/// A property of a schema.
struct Key {
    name: String,
    kind: String,
    required: bool,
    /// As TOML.
    default: Option<String>,
    description: String,
}

impl Key {
    fn row(self) -> [String; 4] {
        let default = if self.required { Some("required".into()) } else { self.default };
        [plain(&self.name, 64), self.kind, default.unwrap_or_default(), self.description]
    }

    /// A line of TOML, commented out unless the key is required.
    fn line(&self) -> String {
        let blank = match self.kind.as_str() {
            "integer" | "number" => "0",
            "boolean" => "false",
            "array" => "[]",
            "object" => "{}",
            _ => r#""""#,
        };
        let line = format!("{} = {}", key(&self.name), self.default.as_deref().unwrap_or(blank));
        if self.required { format!("{line}  # required") } else { format!("# {line}") }
    }
}

fn keys(schema: &Schema) -> Vec<Key> {
    let schema = json!(schema);
    let required = schema["required"].as_array().cloned().unwrap_or_default();
    let describe = |(name, property): (&String, &Value)| Key {
        name: name.clone(),
        kind: plain(&some_of(kinds(&schema, property, 3), 8).replace(", ", " | "), 100),
        required: required.contains(&json!(name)),
        default: value(&property["default"]).filter(|default| default.len() <= 200),
        description: plain(property["description"].as_str().unwrap_or_default(), 300),
    };
    let properties = schema["properties"].as_object().into_iter().flatten();
    properties.filter(|(name, _)| name.len() <= 200).map(describe).collect()
}

/// A property's types, or its values where it lists them. `depth` ends references that loop.
fn kinds(root: &Value, property: &Value, depth: u8) -> Vec<String> {
    let list = |key: &str| match &property[key] {
        Value::Array(items) => items.iter().take(12).collect(),
        Value::Null => Vec::new(),
        one => vec![one],
    };
    let values: Vec<_> = [list("enum"), list("const")].concat();
    let types = list("type").into_iter().filter_map(Value::as_str).filter(|kind| *kind != "null");
    let target = property["$ref"].as_str().and_then(|path| root.pointer(path.strip_prefix('#')?));
    let parts = [list("anyOf"), list("oneOf"), Vec::from_iter(target)].concat();
    match depth {
        _ if !values.is_empty() => values.into_iter().filter_map(value).collect(),
        1.. if !parts.is_empty() => {
            parts.into_iter().flat_map(|part| kinds(root, part, depth - 1)).collect()
        }
        _ => types.map(String::from).collect(),
    }
}

/// A TOML string on one line and in ASCII, which neither a terminal nor `output` alters.
fn quoted(text: &str) -> String {
    let escape = |letter: char| match letter {
        '"' | '\\' => format!("\\{letter}"),
        ' '..='~' => letter.into(),
        _ => format!("\\U{:08X}", u32::from(letter)),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

fn is_bare(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || "-_".contains(letter)
}

fn key(text: &str) -> String {
    if !text.is_empty() && text.chars().all(is_bare) { text.into() } else { quoted(text) }
}

/// None for a null, which TOML lacks.
fn value(json: &Value) -> Option<String> {
    Some(match json {
        Value::Null => return None,
        Value::String(text) => quoted(text),
        Value::Array(items) => format!("[{}]", some_of(items.iter().filter_map(value), usize::MAX)),
        Value::Object(pairs) => {
            let pair =
                |(name, json): (&String, _)| Some(format!("{} = {}", key(name), value(json)?));
            format!("{{{}}}", some_of(pairs.iter().filter_map(pair), usize::MAX))
        }
        Value::Number(number) if number.is_u64() && !number.is_i64() => return None,
        Value::Bool(_) | Value::Number(_) => json.to_string(),
    })
}

/// The URLs and the credential are left to the operator: a component never proposes its grants.
fn configuration(name: &str, manifest: &Manifest) -> String {
    let bare: String = name.chars().filter(|letter| is_bare(*letter)).take(40).collect();
    let environment = Some(bare.trim_start_matches(['-', '_'])).filter(|bare| !bare.is_empty());
    let environment = environment.unwrap_or("cloud");
    let mut lines =
        vec![format!("[environments.{environment}]"), format!("provider = {}", quoted(name))];
    if !manifest.endpoints.is_empty() {
        let variable = environment.to_uppercase().replace('-', "_");
        lines.push(CREDENTIALS.replace("NAME", &variable));
        let grant = |name: &String| format!(r#"# endpoints.{} = "https://…""#, key(name));
        lines.extend(manifest.endpoints.iter().map(grant));
    }
    if !manifest.exports(Interface::Firewall) {
        lines.push(r#"firewall = "none"  # this provider cannot close ports"#.into());
    }
    for (table, schema) in
        [("settings", &manifest.settings_schema), ("options", &manifest.options_schema)]
    {
        let keys = keys(schema);
        if !keys.is_empty() {
            lines.push(format!("\n[environments.{environment}.{table}]"));
            lines.extend(keys.iter().map(Key::line));
        }
    }
    lines.join("\n") + "\n"
}
