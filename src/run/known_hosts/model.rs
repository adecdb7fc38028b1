//! Which of a known host's model services the user's variables choose, and where it is.

use super::file::{KnownHost, ModelService, Signing};
use crate::run::Environment;

const NO: [&str; 4] = ["0", "false", "no", "off"];

/// As the user has set it. Space around a value is a slip, as from a file with CRLF.
pub fn setting(environment: &Environment, name: &str) -> Option<String> {
    let value = environment.added(name).or_else(|| std::env::var_os(name))?;
    let value = value.to_string_lossy();
    let value = value.trim_start_matches('\u{feff}').trim();
    (!value.is_empty()).then(|| value.into())
}

fn holds(condition: &str, environment: &Environment) -> bool {
    if let Some((name, wanted)) = condition.split_once('=') {
        return setting(environment, name).is_some_and(|value| value == wanted);
    }
    setting(environment, condition).is_some_and(|value| !NO.contains(&&*value.to_lowercase()))
}

pub fn choose<'a>(host: &'a KnownHost, environment: &Environment) -> Option<&'a ModelService> {
    host.models.iter().find(|model| match &model.chosen_by {
        Some(conditions) => conditions.split(' ').all(|it| holds(it, environment)),
        None => true,
    })
}

/// The vendor's base URL.
pub fn url(model: &ModelService, environment: &Environment) -> Result<String, String> {
    let Some(region) = &model.region else {
        return Ok(model.url.clone());
    };
    let mut name = region.usual.clone();
    for variable in &region.variables {
        let Some(value) = setting(environment, variable) else {
            continue;
        };
        // It becomes part of the name to which a key is sent.
        if !value.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
            return Err(format!("{variable} must be a region, such as {name}"));
        }
        name = value;
        break;
    }
    let url = region.urls.get(&name).unwrap_or(&model.url);
    Ok(url.replace("{region}", &name))
}

/// `None` if the host will not sign its requests.
pub fn signing<'a>(model: &'a ModelService, environment: &Environment) -> Option<&'a Signing> {
    let signing = model.signing.as_ref()?;
    let has_key = |(name, _): &(String, _)| setting(environment, name).is_some();
    let is_skipped = signing.skipped_by.iter().any(|it| holds(it, environment));
    (!is_skipped && !model.keys.iter().any(has_key)).then_some(signing)
}
