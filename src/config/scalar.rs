//! Values that are written as one word, in the config file and in flags alike.

use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::net::SocketAddr;
use std::str::FromStr;
use std::time::Duration;

use serde::de::{self, Deserialize, Deserializer, SeqAccess, Visitor};

use crate::engine::{DurationError, parse_duration};

/// Read with `FromStr`, whose error then gets the line.
pub struct Parsed<T>(pub T);

/// One value, or a list of them.
pub struct OneOrMany<T>(pub Vec<T>);

/// A duration that cannot be `none`.
pub struct Span(pub Duration);

/// An IP address and a port to listen on.
#[derive(Clone, Copy, Debug)]
pub struct Address(pub SocketAddr);

/// An [`Address`], or `off`.
#[derive(Clone, Copy, Debug)]
pub struct Admin(pub Option<SocketAddr>);

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Text<T>(PhantomData<T>);

        impl<T: FromStr<Err: Display>> Visitor<'_> for Text<T> {
            type Value = T;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a single value")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
                text.parse().map_err(E::custom)
            }
        }

        deserializer.deserialize_string(Text(PhantomData)).map(Self)
    }
}

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for OneOrMany<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Items<T>(PhantomData<T>);

        impl<'de, T: FromStr<Err: Display>> Visitor<'de> for Items<T> {
            type Value = Vec<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string or a list of strings")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<T>, E> {
                Ok(vec![text.parse().map_err(E::custom)?])
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Vec<T>, A::Error> {
                std::iter::from_fn(|| items.next_element().transpose())
                    .map(|item| item.map(|Parsed(v)| v))
                    .collect()
            }
        }

        deserializer.deserialize_any(Items(PhantomData)).map(Self)
    }
}

impl FromStr for Span {
    type Err = DurationError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match parse_duration(text)? {
            Duration::ZERO => Err(DurationError::Zero),
            duration => Ok(Self(duration)),
        }
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let address = text
            .strip_prefix("localhost:")
            .map_or(text.to_owned(), |port| format!("127.0.0.1:{port}"));
        address.parse().map(Self).map_err(|_| {
            format!(
                "`{}` is not an IP address and a port, such as `127.0.0.1:8006`",
                text.escape_debug()
            )
        })
    }
}

impl FromStr for Admin {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text == "off" {
            Ok(Self(None))
        } else {
            text.parse().map(|Address(address)| Self(Some(address)))
        }
    }
}
