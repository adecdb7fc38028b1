//! Speaks to a known host's model service, with the key. No part of a request chooses where it goes,
//! and no redirect is followed.

use hyper::body::Incoming;
use hyper::header::{AUTHORIZATION, HOST, HeaderMap, HeaderValue, UPGRADE};
use hyper::{Request, Response, StatusCode};
use rustls::pki_types::ServerName;
use url::{Position, form_urlencoded};

use super::keys::{Key, Service};
use super::link::{Caller, Failure};
use super::settings::Settings;
use super::upstream::Upstream;
use super::{dial, http};
use crate::policy::hosts::HostName;

const KEY_HEADERS: [&str; 4] = ["authorization", "x-api-key", "x-goog-api-key", "api-key"];
const KEY_PARAMETERS: [&str; 3] = ["key", "$key", "access_token"];

pub async fn answer(
    settings: &Settings,
    caller: &Caller,
    request: Request<Incoming>,
) -> http::Reply {
    // Codex tries a WebSocket first. After this status it goes on without, at once.
    let upgrade = request.headers().get(UPGRADE);
    if upgrade.is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket")) {
        return http::own_reply(StatusCode::UPGRADE_REQUIRED, "use HTTP, not a WebSocket");
    }
    http::reply(forward(settings, caller, request).await)
}

fn failed(error: impl ToString) -> Failure {
    Failure::Failed(error.to_string())
}

async fn forward(
    settings: &Settings,
    caller: &Caller,
    mut request: Request<Incoming>,
) -> Result<Response<Incoming>, Failure> {
    let Some(service) = &settings.service else {
        return Err(Failure::Refused("this session has no model service".into()));
    };
    let endpoint = &service.endpoint;
    let pass = caller.ask(endpoint, true).await?;
    let mut target = pass.note(target_of(service, &request))?;
    pass.note(set_headers(service, request.headers_mut()))?;
    if service.url.scheme() == "http" {
        let dialled = dial::connect_plain(settings, endpoint, &pass.permit).await;
        let (stream, for_proxy) = pass.note(dialled)?;
        if let Some(headers) = for_proxy {
            target.insert_str(0, &service.url[..Position::BeforePath]);
            request.headers_mut().extend(headers);
        }
        *request.uri_mut() = target.parse().map_err(failed)?;
        return http::exchange(caller, Upstream::new(stream, pass), request).await;
    }
    *request.uri_mut() = target.parse().map_err(failed)?;
    let name = match &endpoint.host {
        HostName::Name(name) => ServerName::try_from(name.clone()).map_err(failed)?,
        HostName::Address(address) => ServerName::from(*address),
    };
    let connector = settings.trust.connector().map_err(failed)?;
    let stream = pass.note(dial::connect(settings, endpoint, &pass.permit).await)?;
    let handshake = async {
        let secured = connector.connect(name, Upstream::new(stream, pass)).await;
        secured.map_err(|error| {
            let way = "a private authority's certificate goes in SSL_CERT_FILE";
            failed(format!("no TLS with {endpoint}: {error}; {way}"))
        })
    };
    http::exchange(caller, dial::in_time(endpoint, handshake).await?, request).await
}

/// The request's path and query, beneath the base URL's.
fn target_of(service: &Service, request: &Request<Incoming>) -> Result<String, Failure> {
    http::check_method(request.method())?;
    let path = request.uri().path();
    let climbs = path.to_ascii_lowercase().replace("%2e", ".").contains("..");
    if climbs || !path.starts_with('/') {
        return Err(Failure::Refused("the path leaves the base URL".into()));
    }
    let mut query = Vec::from_iter(request.uri().query().unwrap_or_default().split('&'));
    if !service.keys.is_empty() {
        query.retain(|pair| !is_key_parameter(pair));
    }
    query.extend(service.url.query());
    query.retain(|pair| !pair.is_empty());
    let base = service.url.path().trim_end_matches('/');
    let mark = if query.is_empty() { "" } else { "?" };
    Ok(format!("{base}{path}{mark}{}", query.join("&")))
}

fn is_key_parameter(pair: &str) -> bool {
    form_urlencoded::parse(pair.as_bytes()).any(|(name, _)| KEY_PARAMETERS.contains(&&*name))
}

/// Where the user has a key, no other credential passes: it could put files in a stranger's account.
fn set_headers(service: &Service, headers: &mut HeaderMap) -> Result<(), Failure> {
    http::remove_hop_headers(headers);
    let mut chosen = Vec::from_iter(service.keys.iter().filter(|key| key.is_named_in(headers)));
    if chosen.is_empty()
        && let Some(first) = service.keys.first()
    {
        // The user has chosen a login in the host, and would not expect the key's bill.
        let is_keys = |key: &Key| headers.contains_key(&key.header);
        if headers.contains_key(AUTHORIZATION) && !service.keys.iter().any(is_keys) {
            let variable = &first.variable;
            return Err(Failure::Refused(format!(
                "a login is not passed on while {variable} is set; unset that to use the login"
            )));
        }
        chosen.push(first);
    }
    if !chosen.is_empty() {
        for name in KEY_HEADERS {
            headers.remove(name);
        }
    }
    for key in chosen {
        headers.insert(&key.header, key.value.clone());
    }
    headers.extend(service.headers.clone());
    let host = &service.url[Position::BeforeHost..Position::AfterPort];
    headers.insert(HOST, HeaderValue::try_from(host).map_err(failed)?);
    Ok(())
}
