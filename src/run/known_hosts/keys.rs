//! Keeps a known host's API keys outside. The host gets placeholders and a base URL on loopback, and
//! the relay puts the keys into its requests.

use hyper::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use url::Url;

use super::file::{KnownHost, ModelService, Signing};
use super::model::{self, setting};
use crate::policy::hosts::{Endpoint, HostPattern, HostRules};
use crate::run::Environment;
use crate::run::net::SERVICE_PORT;
use crate::run::net::relay::{Key, Service};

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

/// A variable's value, unless `--command-env` hands it to the host.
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
        let variable = model.headers_variable.as_ref();
        let lines = variable.and_then(|it| secret(environment, it));
        let lines = lines.unwrap_or_default();
        let headers = lines.lines().filter_map(|line| line.split_once(':'));
        let owned = |(name, value): (&str, &str)| (name.to_owned(), value.to_owned());
        let source = model.url_variable.clone().unwrap_or_default();
        let url = setting(environment, &source);
        Choice {
            url: (source, url),
            keys: model.keys.clone(),
            headers: headers.map(owned).collect(),
        }
    }

    fn target(
        &self,
        model: &ModelService,
        environment: &Environment,
    ) -> Result<(Url, Endpoint), String> {
        match &self.url {
            (source, Some(own)) => parse_url(source, own),
            (source, None) => parse_url(source, &model::url(model, environment)?),
        }
    }

    /// A signature covers the service's name, so a host that signs gets a tunnel in place of the relay's service.
    pub fn grant_to_signer(
        &self,
        model: &ModelService,
        signing: &Signing,
        environment: &Environment,
        rules: &mut HostRules,
    ) -> Result<(), String> {
        let (_, endpoint) = self.target(model, environment)?;
        rules.logins.push(HostPattern::of(&endpoint));
        rules.logins.extend(patterns(&signing.hosts)?);
        Ok(())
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
        let (_, own_url) = &self.url;
        if keys.is_empty() && self.headers.is_empty() && own_url.is_none() {
            return Ok(None);
        }
        let mut headers = HeaderMap::new();
        for (name, value) in &self.headers {
            let source = model.headers_variable.as_deref();
            let source = source.unwrap_or("a provider's header");
            headers.extend([header(source, name, value)?]);
        }
        let (url, endpoint) = self.target(model, environment)?;
        Ok(Some(Service {
            url,
            endpoint,
            keys,
            headers,
        }))
    }
}

fn patterns(names: &[String]) -> Result<Vec<HostPattern>, String> {
    names.iter().map(|name| HostPattern::parse(name)).collect()
}

/// Lets the host's tree, and no command, reach what it needs.
pub fn grant(
    host: &KnownHost,
    vendors_url: &str,
    service: Option<&Service>,
    rules: &mut HostRules,
) -> Result<(), String> {
    let (_, vendor) = parse_url(host.name, vendors_url)?;
    rules.unasked.extend(patterns(&host.network.telemetry)?);
    rules.unasked_once = patterns(&host.network.tried_at_start)?;
    // A tunnel to the vendor would take any key, so the relay's service replaces it.
    if service.is_some() {
        rules.unasked.push(HostPattern::of(&vendor));
    } else {
        rules.logins.push(HostPattern::of(&vendor));
        rules
            .logins
            .extend(patterns(&host.network.models_with_login)?);
    }
    if service.is_none_or(|service| service.keys.is_empty()) {
        rules.logins.extend(patterns(&host.network.logins)?);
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
