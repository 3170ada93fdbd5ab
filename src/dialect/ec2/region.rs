//! Where a region's API is.

use crate::dialect::clients::{Flag, Takes};

pub const FLAG: Flag = Flag {
    help: "Amazon EC2 in this region, through HTTPS_PROXY. May be repeated",
    takes: Takes::Region { url },
};

/// A zone, such as `us-east-1a`, would make an upstream that no request ever comes to.
fn url(region: &str) -> Result<String, &'static str> {
    let (area, number) = region.rsplit_once('-').unwrap_or_default();
    let valid = area.contains('-')
        && area.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'-'))
        && number.parse::<u8>().is_ok();
    let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
    valid
        .then(|| format!("https://ec2.{region}.{domain}"))
        .ok_or("write a region, such as us-east-1")
}
