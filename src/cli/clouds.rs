//! The upstreams that `--ec2` and `--azure` name.

use std::collections::BTreeSet;
use std::str::FromStr;

use anyhow::anyhow;

use crate::config::{Located, UpstreamConfig};

/// An AWS region, such as `us-east-1`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Region(String);

/// Only tunnels reach them, so their clients go on using the real host names.
pub fn upstreams(regions: &[Region], azure: bool) -> anyhow::Result<Vec<UpstreamConfig>> {
    let ec2 = regions.iter().collect::<BTreeSet<_>>().into_iter().map(|Region(region)| {
        let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
        (format!("ec2-{region}"), "ec2", format!("https://ec2.{region}.{domain}"))
    });
    let azure = azure.then(|| ("azure".into(), "azure", "https://management.azure.com".into()));
    ec2.chain(azure)
        .map(|(name, kind, url)| {
            let url = url.parse().map_err(|why| anyhow!("--{kind}: {why}"))?;
            Ok(UpstreamConfig::new(&name, Located { value: kind.into(), line: None }, None, url))
        })
        .collect()
}

impl FromStr for Region {
    type Err = &'static str;

    /// A zone, such as `us-east-1a`, would make an upstream that no request ever comes to.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (area, number) = text.rsplit_once('-').unwrap_or_default();
        let valid = area.contains('-')
            && area.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'-'))
            && number.parse::<u8>().is_ok();
        valid.then(|| Self(text.into())).ok_or("write a region, such as us-east-1")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_region_is_one_upstream_at_its_own_host() {
        let regions =
            ["us-gov-west-1", "cn-north-1", "us-gov-west-1"].map(|it| it.parse().unwrap());
        let all = upstreams(&regions, true).unwrap();
        let found: Vec<_> = all.iter().map(|it| format!("{} {}", it.name, it.url)).collect();
        let expected = [
            "ec2-cn-north-1 https://ec2.cn-north-1.amazonaws.com.cn",
            "ec2-us-gov-west-1 https://ec2.us-gov-west-1.amazonaws.com",
            "azure https://management.azure.com",
        ];
        assert_eq!(found, expected);
    }

    #[test]
    fn nothing_else_is_a_region() {
        for text in ["", "us-east-1a", "us-east", "US-EAST-1", "a.example/us-east-1"] {
            assert!(text.parse::<Region>().is_err(), "{text}");
        }
    }
}
