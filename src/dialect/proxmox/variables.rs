//! Where Proxmox's clients look for it.

use super::PROFILE;
use crate::dialect::clients::{Check, Client, Clients, Flag, Form, Takes};
use crate::dialect::{Endpoint, Variable};

pub const FLAG: Flag = Flag {
    help: "The Proxmox VE API, such as https://pve.example.com:8006",
    takes: Takes::Url { port: 8006 },
};

pub static CLIENTS: Clients = Clients {
    upstream: "pve",
    all: &[
        // bpg and Pulumi
        Client {
            check: Check::OffIfTrue("PROXMOX_VE_INSECURE"),
            ..Client::new("PROXMOX_VE_ENDPOINT", Form::Url)
        },
        // Telmate
        Client {
            check: Check::OffIfTrue("PM_TLS_INSECURE"),
            ..Client::new("PM_API_URL", Form::Url)
        },
        // Packer
        Client::new("PROXMOX_URL", Form::Url),
        // Ansible, which goes through Python's requests
        Client {
            ca_files: &["PROXMOX_CA_PATH", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"],
            check: Check::OffIfFalse("PROXMOX_VALIDATE_CERTS"),
            ..Client::new(
                "PROXMOX_HOST",
                Form::Host { port: "PROXMOX_PORT", default_port: 8006, takes_port: true },
            )
        },
    ],
};

pub fn pointing_at(endpoint: &Endpoint<'_>) -> Vec<Variable> {
    let api = format!("{}{}", endpoint.url, PROFILE.api_root);
    let mut variables = vec![
        Variable::new("PROXMOX_VE_ENDPOINT", format!("{}/", endpoint.url), "bpg, Pulumi"),
        Variable::new("PM_API_URL", &api, "Telmate"),
        Variable::new("PROXMOX_URL", api, "Packer"),
        Variable::new("PROXMOX_HOST", endpoint.host, "Ansible"),
        Variable::new("PROXMOX_PORT", endpoint.port, "Ansible"),
    ];
    variables.extend(endpoint.ca_variable("PROXMOX_CA_PATH", "Ansible"));
    variables
}
