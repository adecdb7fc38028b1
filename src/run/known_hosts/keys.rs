//! Keeps a known host's API keys outside. The host gets placeholders and a base URL on loopback, and
//! the relay puts the keys into its requests.

use hyper::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use url::Url;

use super::{KnownHost, ModelService};
use crate::policy::hosts::{Endpoint, HostPattern, HostRules};
use crate::run::Environment;
use crate::run::net::SERVICE_PORT;
use crate::run::net::relay::{Key, Service};

/// A variable with one of these words in its name is taken for a secret.
const SECRET_WORDS: [&str; 5] = ["KEY", "TOKEN", "SECRET", "PASSWORD", "PASSPHRASE"];

/// A model service as the user has set it up. Nothing here may come from a file that a tree can write.
#[derive(Default)]
pub struct Choice {
    /// Where the base URL is set, and its value if the user has given one.
    pub url: (String, Option<String>),
    /// Each key's variable, and its header.
    pub keys: Vec<(String, String)>,
    pub headers: Vec<(String, String)>,
}

/// What the relay's service is to the host.
pub fn local_url() -> String {
    format!("http://127.0.0.1:{SERVICE_PORT}")
}

/// As the user has set it. Space around a value is a slip, as from a file with CRLF.
pub fn setting(environment: &Environment, name: &str) -> Option<String> {
    let value = environment.added(name).or_else(|| std::env::var_os(name))?;
    let value = value.to_string_lossy();
    let value = value.trim_start_matches('\u{feff}').trim();
    (!value.is_empty()).then(|| value.into())
}

/// The same, unless `--command-env` hands it to the host.
fn secret(environment: &Environment, name: &str) -> Option<String> {
    setting(environment, name).filter(|_| environment.added(name).is_none())
}

/// The error names the `source`, and never the value.
fn header(source: &str, name: &str, value: &str) -> Result<(HeaderName, HeaderValue), String> {
    let unfit = || format!("{source} holds a character that no HTTP header can; correct it");
    let name = HeaderName::try_from(name.trim()).map_err(|_| unfit())?;
    let mut value = HeaderValue::try_from(value.trim()).map_err(|_| unfit())?;
    value.set_sensitive(true);
    Ok((name, value))
}

fn parse_url(source: &str, written: &str) -> Result<(Url, Endpoint), String> {
    let unfit = || format!("{source} must be a URL like https://HOST/PATH, without a password");
    let url = Url::parse(written).map_err(|_| unfit())?;
    let has_login = !url.username().is_empty() || url.password().is_some();
    if has_login || !matches!(url.scheme(), "http" | "https") {
        return Err(unfit());
    }
    let endpoint = Endpoint::of_url(&url).map_err(|_| unfit())?;
    Ok((url, endpoint))
}

impl Choice {
    pub fn from_variables(model: &ModelService, environment: &Environment) -> Choice {
        let lines = model
            .headers_variable
            .and_then(|it| secret(environment, it));
        let lines = lines.unwrap_or_default();
        let headers = lines.lines().filter_map(|line| line.split_once(':'));
        let owned = |(name, value): (&str, &str)| (name.to_owned(), value.to_owned());
        let source = model.url_variable.unwrap_or_default();
        let url = model.url_variable.and_then(|it| setting(environment, it));
        Choice {
            url: (source.into(), url),
            keys: model.keys.iter().copied().map(owned).collect(),
            headers: headers.map(owned).collect(),
        }
    }

    /// `None` if there is neither a secret nor a base URL: the host then speaks to its vendor itself.
    pub fn service(
        &self,
        model: &ModelService,
        environment: &Environment,
    ) -> Result<Option<Service>, String> {
        let mut keys = Vec::new();
        for (variable, name) in &self.keys {
            let Some(mut key) = secret(environment, variable) else {
                continue;
            };
            if AUTHORIZATION == name.as_str() {
                key.insert_str(0, "Bearer ");
            }
            let (header, value) = header(variable, name, &key)?;
            let variable = variable.clone();
            keys.push(Key {
                variable,
                header,
                value,
            });
        }
        let (source, own_url) = &self.url;
        if keys.is_empty() && self.headers.is_empty() && own_url.is_none() {
            return Ok(None);
        }
        let mut headers = HeaderMap::new();
        for (name, value) in &self.headers {
            let source = model.headers_variable.unwrap_or("a provider's header");
            headers.extend([header(source, name, value)?]);
        }
        let (url, endpoint) = parse_url(source, own_url.as_deref().unwrap_or(model.url))?;
        Ok(Some(Service {
            url,
            endpoint,
            keys,
            headers,
        }))
    }
}

/// Passes on the host's own variables, but for its secrets. Warns of those that `service` has no use for.
pub fn inherit(
    host: &KnownHost,
    model: &ModelService,
    service: Option<&Service>,
    environment: &mut Environment,
) {
    let is_hosts = |name: &str| host.variables.iter().any(|start| name.starts_with(start));
    let keys = service.map_or(&[][..], |service| &service.keys);
    for key in keys {
        environment.set(&key.variable, key.placeholder());
    }
    for (name, value) in std::env::vars_os() {
        let Some(name) = name.to_str().filter(|name| is_hosts(name)) else {
            continue;
        };
        if Some(name) == model.headers_variable || keys.iter().any(|key| key.variable == name) {
            continue;
        }
        let is_duration = name.ends_with("_MS");
        let is_secret = name.split('_').any(|word| SECRET_WORDS.contains(&word));
        if is_duration || !is_secret {
            environment.set(name, value);
        } else if secret(environment, name).is_some() {
            let host = host.name;
            tracing::warn!(
                "{host} does not get {name}; --command-env {name} would show it the value"
            );
        }
    }
}

/// Lets the host's tree, and no command, reach what it needs.
pub fn grant(
    host: &KnownHost,
    model: &ModelService,
    service: Option<&Service>,
    rules: &mut HostRules,
) -> Result<(), String> {
    let patterns = |names: &[&str]| -> Result<Vec<_>, _> {
        names.iter().copied().map(HostPattern::parse).collect()
    };
    let (_, vendor) = parse_url(host.name, model.url)?;
    rules.unasked.extend(patterns(host.telemetry)?);
    // A tunnel to the vendor would take any key, so the relay's service replaces it.
    if service.is_some() {
        rules.unasked.push(HostPattern::of(&vendor));
    } else {
        rules.logins.push(HostPattern::of(&vendor));
        rules.logins.extend(patterns(host.models_with_login)?);
    }
    if service.is_none_or(|service| service.keys.is_empty()) {
        rules.logins.extend(patterns(host.logins)?);
    }
    let needed = service.map_or(&vendor, |service| &service.endpoint);
    if let Some(why) = rules.forbids(needed) {
        tracing::warn!("{} cannot reach its model at {needed}: {why}", host.name);
    }
    rules.services.extend(service.map(|service| HostPattern {
        port: Some(service.endpoint.port),
        ..HostPattern::of(&service.endpoint)
    }));
    Ok(())
}
