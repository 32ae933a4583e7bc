//! Picks one cloud as the `openstack` client would, and says how to log in to it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use hostler_model::text::suggest;
use serde_json::{Value, json};
use url::Url;

use super::files::{self, Entry, Region, variable};

/// The keys of `credentials = { type = "openstack" }`.
#[derive(Clone, Default)]
pub struct Choice {
    pub cloud: Option<String>,
    pub file: Option<PathBuf>,
    pub region: Option<String>,
    pub interface: Option<String>,
}

/// One cloud's settings, secrets included.
pub struct Profile(BTreeMap<String, String>);

fn from_files(choice: &Choice) -> Result<Entry, String> {
    let path = choice.file.clone().or(variable("OS_CLIENT_CONFIG_FILE").map(PathBuf::from));
    let path = path.or_else(|| files::find("clouds", None));
    let beside = path.as_deref().and_then(Path::parent);
    let secure = variable("OS_CLIENT_SECURE_FILE")
        .map(PathBuf::from)
        .or_else(|| files::find("secure", beside));
    let mut clouds = files::read(path.as_deref())?.clouds;
    for (name, secrets) in files::read(secure.as_deref())?.clouds {
        clouds.entry(name).or_default().overlay(secrets);
    }
    let Some(path) = &path else {
        return Err(
            "there is no clouds.yaml, and OS_AUTH_URL is not set where `hostler serve` runs; \
                    name the file with `file`"
                .into(),
        );
    };
    let only = clouds.keys().next().filter(|_| clouds.len() == 1).cloned();
    let name = choice.cloud.clone().or(variable("OS_CLOUD")).or(only);
    let name = name.ok_or_else(|| {
        format!("name a cloud of {} with `cloud`; {}", path.display(), suggest("", clouds.keys()))
    })?;
    let unknown =
        format!("{} has no cloud `{name}`; {}", path.display(), suggest(&name, clouds.keys()));
    let own = clouds.remove(&name).ok_or(unknown)?;

    let mut entry = Entry::default();
    if let Some(vendor) = own.values.get("profile").or(own.values.get("cloud")) {
        let mut public = files::read(files::find("clouds-public", beside).as_deref())?;
        entry = public.clouds.remove(vendor).unwrap_or_default();
    }
    entry.overlay(own);
    // Dashboards hand out a clouds.yaml with no password. Variables that name a cloud of their
    // own are not lent to this one.
    let variables = Entry::from_variables().values;
    for key in ["password", "application_credential_secret"] {
        if let Some(secret) = variables.get(key).filter(|_| !variables.contains_key("auth_url")) {
            entry.values.entry(key.into()).or_insert(secret.clone());
        }
    }
    Ok(entry)
}

impl Profile {
    pub fn read(choice: &Choice) -> Result<Self, String> {
        let named =
            choice.cloud.is_some() || choice.file.is_some() || variable("OS_CLOUD").is_some();
        let Entry { mut values, regions } = match variable("OS_AUTH_URL") {
            Some(_) if !named => Entry::from_variables(),
            _ => from_files(choice)?,
        };
        let name = |region: &Region| match region {
            Region::Name(name) | Region::Detailed { name, .. } => name.clone(),
        };
        let region = choice.region.clone().or(values.get("region_name").cloned());
        let region = region.or(variable("OS_REGION_NAME")).or(regions.first().map(name));
        if let Some(Region::Detailed { values: own, .. }) =
            regions.iter().find(|one| Some(name(one)) == region)
        {
            values.extend(
                own.iter()
                    .filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned()))),
            );
        }
        values.extend(region.map(|region| ("region_name".into(), region)));
        values.extend(choice.interface.clone().map(|interface| ("interface".into(), interface)));
        let profile = Self(values);
        profile.identity_url()?;
        profile.login().map(|_| profile)
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    fn first(&self, keys: &[&str]) -> Option<&str> {
        keys.iter().find_map(|key| self.get(key))
    }

    fn need(&self, key: &str) -> Result<&str, String> {
        self.get(key)
            .ok_or_else(|| format!("the cloud has no `{key}` (or OS_{})", key.to_uppercase()))
    }

    pub fn identity_url(&self) -> Result<Url, String> {
        let url = self
            .need("auth_url")?
            .trim()
            .replace("{region_name}", self.get("region_name").unwrap_or_default());
        identity_root(&url).ok_or_else(|| "the cloud's `auth_url` is not a URL".into())
    }

    pub fn interface(&self) -> String {
        let interface = self.first(&["interface", "endpoint_type"]).unwrap_or("public");
        interface.to_lowercase().trim_end_matches("url").into()
    }

    pub fn verifies_certificates(&self) -> bool {
        let is = |key, words: [&str; 4]| {
            self.get(key).is_some_and(|value| words.contains(&&*value.to_lowercase()))
        };
        !is("insecure", ["true", "yes", "on", "1"]) && !is("verify", ["false", "no", "off", "0"])
    }

    pub fn ca_file(&self) -> Option<PathBuf> {
        let path = self.get("cacert").filter(|_| self.verifies_certificates())?;
        let in_home =
            path.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest)));
        Some(in_home.unwrap_or_else(|| path.into()))
    }

    /// The domain of the user, or of the project.
    fn domain(&self, whose: &str) -> Value {
        let (id, name) = (format!("{whose}_domain_id"), format!("{whose}_domain_name"));
        let keys = [
            (id.as_str(), "id"),
            (&name, "name"),
            ("domain_id", "id"),
            ("domain_name", "name"),
            ("default_domain", "id"),
        ];
        let found = keys.into_iter().find_map(|(key, by)| Some(json!({by: self.get(key)?})));
        found.unwrap_or_else(|| json!({"id": "default"}))
    }

    fn user(&self) -> Result<Value, String> {
        Ok(match self.get("user_id") {
            Some(id) => json!({"id": id}),
            None => json!({"name": self.need("username")?, "domain": self.domain("user")}),
        })
    }

    /// The body of a request for a token.
    pub fn login(&self) -> Result<Value, String> {
        let implied = if self.get("application_credential_secret").is_some() {
            "applicationcredential"
        } else {
            "password"
        };
        match self.get("auth_type").unwrap_or(implied).trim_start_matches("v3") {
            "password" => {
                let mut user = self.user()?;
                user["password"] = self.need("password")?.into();
                let project =
                    match (self.first(&["project_id", "tenant_id"]), self.get("tenant_name")) {
                        (Some(id), _) => json!({"id": id}),
                        (None, tenant) => {
                            let name = self
                                .need("project_name")
                                .or_else(|missing| tenant.ok_or(missing))?;
                            json!({"name": name, "domain": self.domain("project")})
                        }
                    };
                let identity = json!({"methods": ["password"], "password": {"user": user}});
                Ok(json!({"auth": {"identity": identity, "scope": {"project": project}}}))
            }
            // It belongs to one project, and Keystone refuses it if a scope is asked for.
            "applicationcredential" => {
                let mut credential = match self.get("application_credential_name") {
                    Some(name) if self.get("application_credential_id").is_none() => {
                        json!({"name": name, "user": self.user()?})
                    }
                    _ => json!({"id": self.need("application_credential_id")?}),
                };
                credential["secret"] = self.need("application_credential_secret")?.into();
                let method = "application_credential";
                Ok(json!({"auth": {"identity": {"methods": [method], method: credential}}}))
            }
            other => Err(format!(
                "the `auth_type` {other} is not supported; use a password or an application credential"
            )),
        }
    }
}

/// Keystone's URL, ending in `/v3` whether or not it was written so.
pub fn identity_root(url: &str) -> Option<Url> {
    let root = url.trim_end_matches('/').trim_end_matches("/v3").trim_end_matches("/v2.0");
    format!("{root}/v3").parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(clouds: &str, secure: &str, region: Option<&str>) -> Result<Profile, String> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("clouds.yaml"), clouds).unwrap();
        std::fs::write(folder.path().join("secure.yaml"), secure).unwrap();
        let file = Some(folder.path().join("clouds.yaml"));
        Profile::read(&Choice {
            cloud: Some("a".into()),
            file,
            region: region.map(String::from),
            interface: None,
        })
    }

    #[test]
    fn a_file_as_people_write_it_gives_the_login() {
        let clouds = "\u{feff}shared: &shared\r\n  auth_url: https://id.example:5000/\r\n  project-id: 0123\r\n\
                      clouds:\r\n  a:\r\n    identity_api_version: 3\r\n    verify: False\r\n    endpoint_type: internalURL\r\n\
                      \x20   auth:\r\n      <<: *shared\r\n      username: me\r\n      domain_name: Users\r\n";
        let profile = read(clouds, "clouds: {a: {auth: {password: 007}}}", None).unwrap();
        let user = json!({"name": "me", "domain": {"name": "Users"}, "password": "007"});
        let auth = &profile.login().unwrap()["auth"];
        assert_eq!(
            (&auth["identity"]["password"]["user"], &auth["scope"]),
            (&user, &json!({"project": {"id": "0123"}}))
        );
        assert_eq!(profile.identity_url().unwrap().as_str(), "https://id.example:5000/v3");
        assert_eq!(
            (profile.interface().as_str(), profile.verifies_certificates()),
            ("internal", false)
        );
    }

    #[test]
    fn the_first_region_is_the_default_and_a_region_has_its_own_values() {
        let clouds = "clouds:\n  a:\n    regions: [one, {name: two, values: {interface: admin}}]\n    auth:\n\
                      \x20     {auth_url: 'https://{region_name}.example', application_credential_id: i, application_credential_secret: s}";
        assert_eq!(
            read(clouds, "", None).unwrap().identity_url().unwrap().as_str(),
            "https://one.example/v3"
        );
        let second = read(clouds, "", Some("two")).unwrap();
        assert_eq!(second.interface(), "admin");
        assert_eq!(second.login().unwrap()["auth"].get("scope"), None);
    }

    #[test]
    fn a_mistake_is_named_and_no_password_is_repeated() {
        let error = |clouds| read(clouds, "", None).err().unwrap();
        assert!(error("clouds: {b: {}}").contains("has no cloud `a`"));
        assert!(
            error("clouds: {a: {auth: {auth_url: 'https://x', username: me, password: p}}}")
                .contains("`project_name`")
        );
        let broken = error("clouds:\n  a:\n    auth:\n      password: s3cret: [\n");
        assert!(broken.contains("line 4") && !broken.contains("s3cret"), "{broken}");
    }
}
