//! Where vSphere's clients look for it.

use super::PROFILE;
use crate::dialect::clients::{Check, Client, Clients, Flag, Form, Takes};
use crate::dialect::{Endpoint, Variable};

pub const FLAG: Flag = Flag {
    help: "The vCenter or ESXi API, such as https://vcenter.example.com",
    takes: Takes::Url { port: 8443 },
};

pub static CLIENTS: Clients = Clients {
    upstream: "vsphere",
    all: &[
        // Terraform and Pulumi
        Client {
            check: Check::OffIfTrue("VSPHERE_ALLOW_UNVERIFIED_SSL"),
            ..Client::new("VSPHERE_SERVER", Form::Authority)
        },
        // govc. A client certificate would end at the proxy, and a known host is a SHA-1.
        Client {
            ca_files: &["GOVC_TLS_CA_CERTS"],
            check: Check::OffIfTrue("GOVC_INSECURE"),
            obstacles: &["GOVC_CERTIFICATE", "GOVC_TLS_KNOWN_HOSTS"],
            ..Client::new("GOVC_URL", Form::Url)
        },
        // Ansible. Its forward proxy could not reach this machine's loopback.
        Client {
            check: Check::OffIfFalse("VMWARE_VALIDATE_CERTS"),
            obstacles: &["VMWARE_PROXY_HOST"],
            ..Client::new(
                "VMWARE_HOST",
                Form::Host { port: "VMWARE_PORT", default_port: 443, takes_port: false },
            )
        },
    ],
};

pub fn pointing_at(endpoint: &Endpoint<'_>) -> Vec<Variable> {
    let authority = endpoint.url.split_once("://").map_or(endpoint.url, |(_, rest)| rest);
    let mut variables = vec![
        Variable::new("VSPHERE_SERVER", authority, "Terraform, Pulumi"),
        Variable::new("GOVC_URL", format!("{}{}", endpoint.url, PROFILE.api_root), "govc"),
        Variable::new("VMWARE_HOST", endpoint.host, "Ansible"),
        Variable::new("VMWARE_PORT", endpoint.port, "Ansible"),
    ];
    variables.extend(endpoint.ca_variable("GOVC_TLS_CA_CERTS", "govc"));
    variables
}
