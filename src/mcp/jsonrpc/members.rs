//! Looks into and changes JSON objects one level at a time, so that every other value keeps its
//! exact text.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, Visitor};
use serde_json::value::RawValue;

const MAX_MEMBERS: usize = 4096;

pub type Members<'a> = Vec<(Cow<'a, str>, &'a RawValue)>;

/// A reader of an object's members that keeps their order.
struct InOrder;

impl<'de> Visitor<'de> for InOrder {
    type Value = Members<'de>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Members<'de>, A::Error> {
        let mut members = Vec::new();
        while let Some(member) = map.next_entry()? {
            if members.len() == MAX_MEMBERS {
                return Err(A::Error::custom("too many members"));
            }
            members.push(member);
        }
        Ok(members)
    }
}

/// In the order written. `None` for anything but an object of a sane size.
pub fn members(object: &RawValue) -> Option<Members<'_>> {
    serde_json::Deserializer::from_str(object.get())
        .deserialize_map(InOrder)
        .ok()
}

/// `None` for a text of over `max_bytes`, since parsed JSON takes far more memory than its text.
pub fn parse_small<'a, T: Deserialize<'a>>(raw: &'a RawValue, max_bytes: usize) -> Option<T> {
    let text = Some(raw.get()).filter(|text| text.len() <= max_bytes)?;
    serde_json::from_str(text).ok()
}

/// The value that `keys` lead to. Of a key that comes twice, the last counts, as in other parsers.
pub fn member<'a>(object: &'a RawValue, keys: &[&str]) -> Option<&'a RawValue> {
    keys.iter().try_fold(object, |object, key| {
        let mut all = members(object)?.into_iter();
        all.rfind(|(name, _)| name == key).map(|(_, value)| value)
    })
}

/// The same in parameters, which a message may lack.
pub fn param<'a>(params: Option<&'a RawValue>, keys: &[&str]) -> Option<&'a RawValue> {
    member(params?, keys)
}

/// The same for a string.
pub fn text_param(params: Option<&RawValue>, keys: &[&str]) -> Option<String> {
    serde_json::from_str(param(params, keys)?.get()).ok()
}

/// `object` with the JSON text `value` at `keys`; an empty `value` removes the member. Anything on
/// the way that is not an object becomes one.
pub fn with_member(object: Option<&RawValue>, keys: &[&str], value: &str) -> Option<Box<RawValue>> {
    RawValue::from_string(changed(object, keys, value)?).ok()
}

fn changed(object: Option<&RawValue>, keys: &[&str], value: &str) -> Option<String> {
    let Some((key, deeper)) = keys.split_first() else {
        return Some(value.into());
    };
    let all = match object.filter(|object| object.get().starts_with('{')) {
        Some(object) => members(object)?,
        None => Vec::new(),
    };
    let old = all.iter().rfind(|(name, _)| name == key);
    let new = changed(old.map(|(_, old)| *old), deeper, value)?;
    let others = all
        .iter()
        .filter(|(name, _)| name != key)
        .map(|(name, value)| (&**name, value.get()));
    let mut text = String::from("{");
    for (name, value) in others.chain((!new.is_empty()).then_some((*key, &*new))) {
        if text.len() > 1 {
            text.push(',');
        }
        text.extend([&serde_json::to_string(name).ok()?, ":", value]);
    }
    Some(text + "}")
}
