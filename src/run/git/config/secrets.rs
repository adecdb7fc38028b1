//! Takes the credentials out of a setting. Git would send asterisks to the server, so they stay
//! only where nothing can be cut out.

use memchr::memmem;

use super::text::Setting;
use crate::credentials::blank;

/// Any header may be a credential, whatever it is called.
const HEADER_KEY: &str = "extraheader";

pub fn may_have_header(text: &[u8]) -> bool {
    memmem::find(&text.to_ascii_lowercase(), HEADER_KEY.as_bytes()).is_some()
}

/// `None` if nothing is left of it.
pub fn without_credentials(mut setting: Setting) -> Option<Setting> {
    let key = &mut setting.key;
    if key.name == HEADER_KEY {
        return None;
    }
    // A branch's name may look like a token, and the refs show it anyway.
    if let Some(name) = &mut key.section.name
        && memmem::find(name, b"://").is_some()
    {
        *name = without_user(blank(name).unwrap_or(name.clone()));
    }
    let Some(value) = &mut setting.value else {
        return Some(setting);
    };
    if matches!(&*key.name, "merge" | "fetch") && memmem::find(value, b"://").is_none() {
        return Some(setting);
    }
    let line = [key.name.as_bytes(), b"=", value].concat();
    if let Some(blanked) = blank(&line) {
        *value = blanked[line.len() - value.len()..].to_vec();
        if value.iter().all(|byte| *byte == b'*') {
            return None;
        }
    }
    // A proxy needs no scheme.
    if key.name == "proxy"
        && let Some(sign) = memchr::memrchr(b'@', value)
    {
        let start = memmem::find(&value[..sign], b"://").map_or(0, |at| at + 3);
        value.drain(start..=sign);
    }
    *value = without_user(std::mem::take(value));
    Some(setting)
}

/// Over HTTP, even a short user name may be a token. ssh needs its own.
fn without_user(mut blanked: Vec<u8>) -> Vec<u8> {
    let Some(scheme) = memmem::find(&blanked, b"://") else {
        return blanked;
    };
    let start = scheme + 3;
    let authority = blanked[start..].split(|byte| b"/ ".contains(byte)).next();
    let authority = authority.unwrap_or_default();
    let is_http = blanked.to_ascii_lowercase().starts_with(b"http");
    if let Some(sign) = memchr::memrchr(b'@', authority)
        && (is_http || authority.contains(&b'*'))
    {
        blanked.drain(start..=start + sign);
    }
    blanked
}
