//! Tool arguments. One declaration gives the parser and the schema.
//!
//! An unknown argument is an error, but a value that a host sent as a string is understood.

use std::fmt;
use std::marker::PhantomData;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde::de::{self, DeserializeOwned, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use crate::coordinator::{Code, Request, Result};
use crate::util::escape::{Escaped, clipped};

const MAX_ITEMS: usize = 10_000;

/// Declares a tool's arguments: `name: Type = "description"`.
macro_rules! arguments {
    ($name:ident { $($field:ident: $type:ty = $description:expr),* $(,)? }) => {
        #[derive(serde::Deserialize, schemars::JsonSchema)]
        #[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "an object")]
        pub struct $name {
            $(#[schemars(description = $description)] $field: $type,)*
        }
    };
}
pub(super) use arguments;

/// The `inputSchema` of a tool. It has no `$ref` and no union of types, which some hosts reject.
pub fn schema<T: JsonSchema, R>(_tool: impl AsyncFn(&Request, T) -> R) -> Value {
    let mut settings = SchemaSettings::draft2020_12().with_transform(RecursiveTransform(shorten));
    settings.inline_subschemas = true;
    settings.meta_schema = None;
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("description");
    let properties = schema.ensure_object().entry("properties");
    properties.or_insert_with(|| json!({}));
    schema.into()
}

/// Leaves out what would only cost the model tokens.
fn shorten(schema: &mut Schema) {
    for keyword in ["title", "format", "minimum"] {
        schema.remove(keyword);
    }
    if let Some(Value::Array(choices)) = schema.get_mut("enum") {
        choices.retain(Value::is_string);
    }
    // An optional argument's second type is null.
    if let Some(types) = schema.get_mut("type").filter(|types| types.is_array()) {
        *types = types[0].take();
    }
}

/// Reads an object, or a string that holds one.
pub fn parse<T: DeserializeOwned>(json: &str) -> Result<T> {
    let inner = serde_json::from_str::<String>(json);
    let json = inner.as_deref().unwrap_or(json);
    if !json.trim_start().starts_with('{') {
        return Err(Code::InvalidParams.because("the arguments must be an object"));
    }
    let mut deserializer = serde_json::Deserializer::from_str(json);
    serde_path_to_error::deserialize(&mut deserializer).map_err(|error| {
        let text = error.to_string();
        let (cause, _) = text.rsplit_once(" at line ").unwrap_or((&text, ""));
        let cause = Escaped(clipped(cause, 600));
        Code::InvalidParams.because(format!("nothing was done; fix the arguments: {cause}"))
    })
}

/// Another tool's arguments, listed without repeating their descriptions.
#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(transform = RecursiveTransform(|part: &mut Schema| drop(part.remove("description"))))]
pub struct Bare<T>(pub T);

/// Reads any scalar as text, so that `2`, `2.0` and `"2"` are one case. Nothing, or `"null"`, is
/// `None`.
fn scalar<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    let raw = Option::<Box<serde_json::value::RawValue>>::deserialize(deserializer)?;
    let text = raw.map(|raw| clipped(raw.get().trim_matches('"').trim(), 40).to_ascii_lowercase());
    Ok(text.filter(|text| !text.is_empty() && text != "null"))
}

// A boolean, which is false when it is left out. A doc comment on this or the next types would
// go into the schemas, and make the argument a required one.
#[derive(Clone, Copy, JsonSchema)]
#[schemars(with = "Switch")]
pub struct Flag(pub bool);

impl<'de> Deserialize<'de> for Flag {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Flag, D::Error> {
        Ok(Flag(Switch::deserialize(deserializer)?.0 == Some(true)))
    }
}

// A boolean for which leaving it out is a third choice.
#[derive(Clone, Copy, JsonSchema)]
#[schemars(transparent)]
pub struct Switch(pub Option<bool>);

impl<'de> Deserialize<'de> for Switch {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Switch, D::Error> {
        let parse = |text: String| {
            text.parse()
                .map_err(|_| de::Error::custom(format!("expected true or false, not {text}")))
        };
        scalar(deserializer)?.map(parse).transpose().map(Switch)
    }
}

// A whole number that may be left out.
#[derive(Clone, Copy, JsonSchema)]
#[schemars(transparent)]
pub struct Count(pub Option<u64>);

impl<'de> Deserialize<'de> for Count {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Count, D::Error> {
        let whole = |text: String| match text.parse::<f64>() {
            Ok(number) if number >= 0.0 && number.fract() == 0.0 => {
                Ok(number.min(2f64.powi(53)) as u64)
            }
            _ => Err(de::Error::custom(format!(
                "expected a whole number that is not negative, not {text}"
            ))),
        };
        scalar(deserializer)?.map(whole).transpose().map(Count)
    }
}

// An array, the JSON text of one, or a single item.
#[derive(JsonSchema)]
#[schemars(transparent)]
pub struct List<T>(pub Vec<T>);

impl<'de, T: DeserializeOwned> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<List<T>, D::Error> {
        deserializer
            .deserialize_any(ListVisitor(PhantomData))
            .map(List)
    }
}

/// The reader of a `List`.
struct ListVisitor<T>(PhantomData<T>);

impl<'de, T: DeserializeOwned> Visitor<'de> for ListVisitor<T> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut sequence: A) -> Result<Vec<T>, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = sequence.next_element()? {
            if items.len() == MAX_ITEMS {
                let why = format!("over {MAX_ITEMS} items; use several calls");
                return Err(de::Error::custom(why));
            }
            items.push(item);
        }
        Ok(items)
    }

    fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Vec<T>, A::Error> {
        T::deserialize(de::value::MapAccessDeserializer::new(map)).map(|item| vec![item])
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<T>, E> {
        let is_array = text.trim_start().starts_with('[')
            && serde_json::from_str::<de::IgnoredAny>(text).is_ok();
        if is_array {
            return serde_json::Deserializer::from_str(text)
                .deserialize_seq(self)
                .map_err(E::custom);
        }
        T::deserialize(de::value::StrDeserializer::<E>::new(text)).map(|item| vec![item])
    }
}
