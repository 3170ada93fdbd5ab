//! What a Signature Version 4 says: whose key made it, and which headers it covers.

use http::HeaderName;
use http::header::{AUTHORIZATION, HOST};

use crate::dialect::{Credentials, Request};

/// The secret key is never sent and no signature is used twice, so the nearest thing to a
/// credential is the session token, or for a long-term key its id.
pub fn credentials(request: &Request) -> Option<Credentials<'_>> {
    let (key_id, _scope) = field(request, "Credential=")?.split_once('/')?;
    let token = Some(request.header("x-amz-security-token")).filter(|token| !token.is_empty());
    Some(Credentials {
        identity: key_id.as_bytes().into(),
        credential: token.unwrap_or(key_id).as_bytes(),
    })
}

/// Every kind of signature covers the host, that of a presigned URL too.
pub fn covers(request: &Request, header: &HeaderName) -> bool {
    let signed = field(request, "SignedHeaders=").unwrap_or_default();
    header == HOST || signed.split(';').any(|name| name == header.as_str())
}

/// `AWS4-HMAC-SHA256 Credential=KEY/DATE/REGION/ec2/aws4_request, SignedHeaders=a;b, Signature=...`
fn field<'r>(request: &'r Request, name: &str) -> Option<&'r str> {
    let fields = request.header(AUTHORIZATION).strip_prefix("AWS4-")?;
    fields.split([' ', ',']).find_map(|field| field.strip_prefix(name))
}
