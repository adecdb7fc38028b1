//! The values in a profile. Each is checked as it is read, so that an error has its line.

use std::marker::PhantomData;
use std::path::PathBuf;
use std::time::Duration;

use serde::de::{self, Error};
use serde::{Deserialize, Deserializer};

use crate::config::settings::Asked;
use crate::config::units;
use crate::policy::Ops;
use crate::policy::hosts::HostPattern;
use crate::policy::patterns::Patterns;

/// A string or an integer, as text.
fn text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    match toml::Value::deserialize(deserializer)? {
        toml::Value::String(text) => Ok(text),
        toml::Value::Integer(number) => Ok(number.to_string()),
        other => Err(D::Error::custom(format!(
            "expected a string or a whole number, not a {}",
            other.type_str()
        ))),
    }
}

fn within<E: Error>(value: u64, min: usize, max: usize) -> Result<usize, E> {
    match usize::try_from(value) {
        Ok(value) if (min..=max).contains(&value) => Ok(value),
        _ => Err(E::custom(format!("it must be from {min} to {max}"))),
    }
}

/// A number of bytes, such as `64KiB`.
#[derive(Clone, Copy, Debug)]
pub struct Size<const MIN: usize, const MAX: usize>(pub usize);

impl<'de, const MIN: usize, const MAX: usize> Deserialize<'de> for Size<MIN, MAX> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = units::size(&text(deserializer)?).map_err(D::Error::custom)?;
        within(bytes, MIN, MAX).map(Size)
    }
}

/// A whole number from 1.
#[derive(Clone, Copy, Debug)]
pub struct Number<const MAX: usize>(pub usize);

impl<'de, const MAX: usize> Deserialize<'de> for Number<MAX> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let number = text(deserializer)?.trim().parse().unwrap_or(0);
        within(number, 1, MAX).map(Number)
    }
}

/// A duration, such as `10m`.
#[derive(Clone, Copy, Debug)]
pub struct Span(pub Duration);

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Span, D::Error> {
        let duration = units::duration(&text(deserializer)?);
        duration.map(Span).map_err(D::Error::custom)
    }
}

/// One entry of a list.
pub trait Item: Sized {
    fn read(text: &str) -> Result<Self, String>;
}

/// A list of strings, or one string.
#[derive(Clone, Debug)]
pub struct Many<T>(pub Vec<T>);

impl<T> Default for Many<T> {
    fn default() -> Many<T> {
        Many(Vec::new())
    }
}

/// The reader of one entry. A visitor's error has the entry's line, where any other would have the
/// list's.
struct One<T>(PhantomData<T>);

impl<T: Item> de::Visitor<'_> for One<T> {
    type Value = T;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
        T::read(text).map_err(E::custom)
    }
}

impl<'de, T: Item> de::DeserializeSeed<'de> for One<T> {
    type Value = T;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<T, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl<'de, T: Item> de::Visitor<'de> for Many<T> {
    type Value = Many<T>;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a string or a list of strings")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Many<T>, E> {
        Ok(Many(vec![T::read(text).map_err(E::custom)?]))
    }

    fn visit_seq<A: de::SeqAccess<'de>>(mut self, mut items: A) -> Result<Many<T>, A::Error> {
        while let Some(item) = items.next_element_seed(One(PhantomData))? {
            self.0.push(item);
        }
        Ok(self)
    }
}

impl<'de, T: Item> Deserialize<'de> for Many<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Many<T>, D::Error> {
        deserializer.deserialize_any(Many::default())
    }
}

impl Item for PathBuf {
    fn read(text: &str) -> Result<PathBuf, String> {
        match text {
            "" => Err("a path is empty".into()),
            _ if text.starts_with('$') => {
                Err("variables are not expanded; write ~ or the full path".into())
            }
            _ => Ok(text.into()),
        }
    }
}

impl Item for Ops {
    fn read(text: &str) -> Result<Ops, String> {
        text.parse()
    }
}

impl Item for Asked {
    fn read(text: &str) -> Result<Asked, String> {
        text.parse()
    }
}

pub fn parse_allow(text: &str) -> Result<(PathBuf, Ops), String> {
    let (ops, path) = text
        .split_once('=')
        .ok_or("write OPS=PATH, as in read,write=out")?;
    Ok((path.into(), ops.parse()?))
}

impl Item for (PathBuf, Ops) {
    fn read(text: &str) -> Result<(PathBuf, Ops), String> {
        parse_allow(&text.replacen(" = ", "=", 1))
    }
}

/// A deny or protect pattern that is known to compile.
#[derive(Clone, Debug)]
pub struct Pattern(pub String);

impl Item for Pattern {
    fn read(text: &str) -> Result<Pattern, String> {
        Patterns::new(&[], vec![text.into()], Vec::new(), None).map(|_| Pattern(text.into()))
    }
}

/// A file name's extension, without its dot, in lower case. The empty one stands for a name that
/// has none.
#[derive(Clone, Debug)]
pub struct Extension(pub String);

impl Item for Extension {
    fn read(text: &str) -> Result<Extension, String> {
        match text.trim().trim_start_matches('*').trim_start_matches('.') {
            bare if bare.contains(['/', '*', ',', ' ']) => Err(format!(
                "{text:?} is not an extension; write one like \"md\""
            )),
            bare => Ok(Extension(bare.to_lowercase())),
        }
    }
}

/// A tool's name. The tools are declared far above the policy, so `Profile::load` is told them.
impl Item for String {
    fn read(text: &str) -> Result<String, String> {
        Ok(text.trim().into())
    }
}

/// One value of `--net`.
#[derive(Clone, Debug, PartialEq)]
pub enum Wanted {
    Host(HostPattern),
    Packages,
}

/// One value of `--net-deny`.
#[derive(Clone, Debug)]
pub struct Denied(pub HostPattern);

impl Item for Wanted {
    fn read(text: &str) -> Result<Wanted, String> {
        match text.trim().strip_prefix('@') {
            None => HostPattern::parse(text).map(Wanted::Host),
            Some(group) if group.eq_ignore_ascii_case("packages") => Ok(Wanted::Packages),
            Some(_) => Err("the only group of hosts is @packages; give it by itself".into()),
        }
    }
}

impl Item for Denied {
    fn read(text: &str) -> Result<Denied, String> {
        if text.trim().starts_with('@') {
            return Err("a group cannot be denied; name each host".into());
        }
        HostPattern::parse_denial(text).map(Denied)
    }
}
