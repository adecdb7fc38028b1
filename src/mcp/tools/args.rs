//! Tool arguments. One declaration gives the parser and the schema.
//!
//! An unknown argument is an error, but a value that a host sent as a string is understood.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{self, DeserializeOwned, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value, json};

use crate::coordinator::{Code, Result};
use crate::util::escape::{Escaped, clipped};

const MAX_ITEMS: usize = 10_000;

/// A type that can describe itself in JSON Schema.
pub trait Schema {
    const REQUIRED: bool = true;
    fn schema() -> Value;
}

/// Declares a tool's arguments: `name: Type = "description"`.
macro_rules! arguments {
    ($name:ident { $($field:ident: $type:ty = $description:expr),* $(,)? }) => {
        #[derive(serde::Deserialize)]
        #[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "an object")]
        pub struct $name {
            $($field: $type,)*
        }

        impl $crate::mcp::tools::args::Schema for $name {
            fn schema() -> serde_json::Value {
                $crate::mcp::tools::args::object_schema(vec![$((
                    stringify!($field),
                    $description,
                    <$type as $crate::mcp::tools::args::Schema>::REQUIRED,
                    <$type as $crate::mcp::tools::args::Schema>::schema(),
                )),*])
            }
        }
    };
}
pub(super) use arguments;

pub fn object_schema(fields: Vec<(&str, &str, bool, Value)>) -> Value {
    let mut properties = Map::new();
    let mut required = Vec::new();
    for (field, description, is_required, mut schema) in fields {
        let name = camel_case(field);
        if !description.is_empty() {
            schema["description"] = description.into();
        }
        if is_required {
            required.push(name.clone());
        }
        properties.insert(name, schema);
    }
    let mut schema =
        json!({"type": "object", "properties": properties, "additionalProperties": false});
    if !required.is_empty() {
        schema["required"] = required.into();
    }
    schema
}

fn camel_case(field: &str) -> String {
    let mut words = field.split('_');
    let mut name = words.next().unwrap_or_default().to_owned();
    for word in words {
        name += &word[..1].to_uppercase();
        name += &word[1..];
    }
    name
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

impl Schema for String {
    fn schema() -> Value {
        json!({"type": "string"})
    }
}

impl<T: Schema> Schema for Option<T> {
    const REQUIRED: bool = false;

    fn schema() -> Value {
        T::schema()
    }
}

/// Another tool's arguments, listed without repeating their descriptions.
#[derive(Deserialize)]
#[serde(transparent)]
pub struct Bare<T>(pub T);

impl<T: Schema> Schema for Bare<T> {
    fn schema() -> Value {
        let mut schema = T::schema();
        if let Some(properties) = schema["properties"].as_object_mut() {
            for property in properties.values_mut().filter_map(Value::as_object_mut) {
                property.remove("description");
            }
        }
        schema
    }
}

/// Reads any scalar as text, so that `2`, `2.0` and `"2"` are one case. Nothing, or `"null"`, is
/// `None`.
fn scalar<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    let raw = Option::<Box<serde_json::value::RawValue>>::deserialize(deserializer)?;
    let text = raw.map(|raw| clipped(raw.get().trim_matches('"').trim(), 40).to_ascii_lowercase());
    Ok(text.filter(|text| !text.is_empty() && text != "null"))
}

/// A boolean, which is false when it is left out.
#[derive(Clone, Copy)]
pub struct Flag(pub bool);

impl Schema for Flag {
    const REQUIRED: bool = false;

    fn schema() -> Value {
        json!({"type": "boolean"})
    }
}

impl<'de> Deserialize<'de> for Flag {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Flag, D::Error> {
        Ok(Flag(Switch::deserialize(deserializer)?.0 == Some(true)))
    }
}

/// A boolean for which leaving it out is a third choice.
#[derive(Clone, Copy)]
pub struct Switch(pub Option<bool>);

impl Schema for Switch {
    const REQUIRED: bool = false;

    fn schema() -> Value {
        Flag::schema()
    }
}

impl<'de> Deserialize<'de> for Switch {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Switch, D::Error> {
        let parse = |text: String| {
            text.parse()
                .map_err(|_| de::Error::custom(format!("expected true or false, not {text}")))
        };
        scalar(deserializer)?.map(parse).transpose().map(Switch)
    }
}

/// A whole number that may be left out.
#[derive(Clone, Copy)]
pub struct Count(pub Option<u64>);

impl Schema for Count {
    const REQUIRED: bool = false;

    fn schema() -> Value {
        json!({"type": "integer"})
    }
}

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

/// An array, the JSON text of one, or a single item.
pub struct List<T>(pub Vec<T>);

impl<T: Schema> Schema for List<T> {
    fn schema() -> Value {
        json!({"type": "array", "items": T::schema()})
    }
}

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
                return Err(de::Error::custom(format!(
                    "over {MAX_ITEMS} items; use several calls"
                )));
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
