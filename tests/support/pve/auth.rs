//! API tokens, tickets and the CSRF token that goes with a ticket.

use percent_encoding::percent_decode_str;
use serde_json::json;

use super::message::{Request, Response};

/// Values of `Authorization` for two different users.
pub const TOKEN: &str = "PVEAPIToken=terraform@pve!ci=7c1f0a52-9d3e-4b68-a1c4-52e0f6b7d913";
pub const OTHER_TOKEN: &str = "PVEAPIToken=ansible@pve!ops=e48b6d07-35aa-4f21-8c9e-0b7d1c2f6a44";

/// The one account that can log in.
pub const USER: &str = "root@pam";
pub const PASSWORD: &str = "correct-horse-battery";

#[derive(Default)]
pub struct Logins(Vec<Login>);

struct Login {
    ticket: String,
    csrf: String,
}

impl Logins {
    /// A ticket is renewed by giving it as the password.
    pub fn log_in(&mut self, request: &Request) -> Response {
        let password = request.param("password").unwrap_or_default();
        let known = password == PASSWORD || self.0.iter().any(|login| login.ticket == password);
        if !known || request.param("username").as_deref() != Some(USER) {
            return Response::unauthorized("authentication failure");
        }
        let stamp = format!("{:08X}", 0x6800_0000 + self.0.len());
        let signature = || format!("{:032x}+/Q==", fastrand::u128(..));
        let ticket = format!("PVE:{USER}:{stamp}::{}", signature());
        let csrf = format!("{stamp}:{}", signature());
        let data = json!({ "username": USER, "ticket": ticket, "CSRFPreventionToken": csrf });
        self.0.push(Login { ticket, csrf });
        Response::data(data)
    }

    /// The caller as a UPID names it.
    pub fn identify(&self, request: &Request) -> Result<String, Response> {
        let authorization = request.headers.get("Authorization").unwrap_or_default();
        if let Some(token) = authorization.strip_prefix("PVEAPIToken=") {
            return match token.split_once('=') {
                Some((id, _)) if [TOKEN, OTHER_TOKEN].contains(&authorization) => Ok(id.to_owned()),
                _ => Err(Response::unauthorized("invalid token value!")),
            };
        }
        let cookies = request.headers.get("Cookie").unwrap_or_default().split("; ");
        let ticket = cookies.chain([authorization]).find_map(|c| c.strip_prefix("PVEAuthCookie="));
        let ticket = percent_decode_str(ticket.unwrap_or_default()).decode_utf8_lossy();
        let Some(login) = self.0.iter().find(|login| login.ticket == ticket) else {
            return Err(Response::unauthorized("No ticket"));
        };
        let csrf = request.headers.get("CSRFPreventionToken");
        if request.method != "GET" && csrf != Some(&login.csrf) {
            return Err(Response::unauthorized("Permission denied - invalid csrf token"));
        }
        Ok(USER.to_owned())
    }
}
