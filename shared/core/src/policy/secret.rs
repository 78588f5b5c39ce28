//! Where a secret is kept. The policy never holds one.

use std::fmt;

use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

const NOT_HERE: &str = "a secret may not stand in the policy; write `{env: VARIABLE}` or `{secret: NAME_OR_ARN}`";

#[derive(Clone, Debug)]
pub enum Secret {
    Environment(String),
    /// With the field to take, if the secret is a JSON object.
    SecretsManager {
        id: String,
        field: Option<String>,
    },
}

/// A value that may be a secret.
#[derive(Clone, Debug)]
pub enum Setting {
    Plain(String),
    Secret(Secret),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Keys {
    env: Option<String>,
    secret: Option<String>,
    field: Option<String>,
}

/// No message repeats what was written, since it may be the secret itself.
struct Written;

impl<'de> Visitor<'de> for Written {
    type Value = Setting;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("`{env: VARIABLE}` or `{secret: NAME_OR_ARN}`")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Setting, E> {
        Ok(Setting::Plain(text.to_owned()))
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<Setting, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<Setting, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<Setting, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_map<A: MapAccess<'de>>(self, keys: A) -> Result<Setting, A::Error> {
        let is_variable = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        match Keys::deserialize(MapAccessDeserializer::new(keys))? {
            Keys { env: Some(name), secret: None, field: None } if is_variable(&name) => {
                Ok(Setting::Secret(Secret::Environment(name)))
            }
            Keys { env: Some(_), secret: None, field: None } => {
                Err(A::Error::custom("`env` takes the name of a variable, with no `$`"))
            }
            Keys { env: None, secret: Some(id), field } => Ok(Setting::Secret(Secret::SecretsManager { id, field })),
            _ => Err(A::Error::custom("write `{env: VARIABLE}`, or `{secret: NAME_OR_ARN}` with or without a `field`")),
        }
    }
}

impl<'de> Deserialize<'de> for Setting {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Written)
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        match Setting::deserialize(input)? {
            Setting::Secret(secret) => Ok(secret),
            Setting::Plain(_) => Err(D::Error::custom(NOT_HERE)),
        }
    }
}
