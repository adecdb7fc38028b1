//! A TOML file that a person wrote. Each error has its file, line and key.

use std::borrow::Cow;

use serde::de::DeserializeOwned;
use toml::Spanned;

use crate::util::escape::Escaped;

/// A file's name and text, kept to place errors.
pub struct Document<'a> {
    name: &'a str,
    text: Cow<'a, str>,
}

impl<'a> Document<'a> {
    pub fn read<T: DeserializeOwned>(
        bytes: &'a [u8],
        name: &'a str,
    ) -> Result<(Document<'a>, T), String> {
        // Windows editors add a BOM, and some save UTF-16.
        let (text, _, damaged) = encoding_rs::UTF_8.decode(bytes);
        let document = Document { name, text };
        if damaged {
            let offset = document.text.find('\u{fffd}').unwrap_or(0);
            return Err(document.fault(offset, "", "this is not UTF-8; save the file as UTF-8"));
        }
        let located = |key: &str, error: &toml::de::Error| {
            let offset = error.span().map_or(0, |span| span.start);
            document.fault(offset, key, error.message())
        };
        let parsed =
            toml::Deserializer::parse(&document.text).map_err(|error| located("", &error))?;
        let value = serde_path_to_error::deserialize(parsed);
        let value = value.map_err(|error| {
            let key = error
                .path()
                .to_string()
                .replace(".$__serde_spanned_private_value", "");
            located(&key, error.inner())
        })?;
        Ok((document, value))
    }

    pub fn fault(&self, offset: usize, key: &str, message: &str) -> String {
        let before = self.text.bytes().take(offset);
        let line = before.filter(|byte| *byte == b'\n').count();
        let text = self.text.lines().nth(line).unwrap_or_default();
        let key = match key {
            "" | "." => text.split_once('=').map(|(key, _)| key.trim()),
            _ => Some(key),
        };
        let key = key.map(|key| format!(" {key:.60}:")).unwrap_or_default();
        Escaped(format!("{}:{}:{key} {message}", self.name, line + 1)).to_string()
    }

    pub fn check_version(&self, version: &Spanned<usize>, known: usize) -> Result<(), String> {
        if *version.get_ref() == known {
            return Ok(());
        }
        let advice = format!("this grantfs reads version {known}; upgrade it to read a later one");
        Err(self.fault(version.span().start, "version", &advice))
    }
}
