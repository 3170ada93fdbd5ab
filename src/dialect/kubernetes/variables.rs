//! Where Kubernetes clients look for their cluster.

use crate::dialect::clients::{Check, Choice, Client, Clients, Files, Form};
use crate::dialect::{Endpoint, Variable};

/// Each of these replaces a part of the kubeconfig that the proxy needs to be its own.
const TERRAFORM_OVERRIDES: &[&str] = &[
    "KUBE_HOST",
    "KUBE_CLUSTER_CA_CERT_DATA",
    "KUBE_CLIENT_CERT_DATA",
    "KUBE_TLS_SERVER_NAME",
    "KUBE_CTX_CLUSTER",
    "KUBE_CTX_AUTH_INFO",
    "KUBE_PROXY_URL",
];

pub static CLIENTS: Clients = Clients {
    upstream: "cluster",
    all: &[
        // kubectl, Helm, Harvester and Python
        Client {
            obstacles: &["HELM_KUBEAPISERVER", "HELM_KUBECAFILE", "HELM_KUBETLS_SERVER_NAME"],
            ..Client::new(
                "KUBECONFIG",
                Form::Kubeconfig {
                    context: Choice::ForSome("HELM_KUBECONTEXT"),
                    files: Files::List,
                },
            )
        },
        terraform("KUBE_CONFIG_PATH", Files::One),
        terraform("KUBE_CONFIG_PATHS", Files::List),
    ],
};

pub fn pointing_at(endpoint: &Endpoint<'_>) -> Vec<Variable> {
    if let Some(file) = endpoint.client_file {
        return vec![
            Variable::new("KUBECONFIG", file.display(), "kubectl, Helm, Harvester, Python"),
            Variable::new("KUBE_CONFIG_PATH", file.display(), "Terraform"),
        ];
    }
    let mut variables = vec![
        Variable::new("KUBE_HOST", endpoint.url, "Terraform"),
        Variable::new("HELM_KUBEAPISERVER", endpoint.url, "Helm"),
    ];
    variables.extend(endpoint.ca_variable("HELM_KUBECAFILE", "Helm"));
    variables
}

const fn terraform(variable: &'static str, files: Files) -> Client {
    Client {
        check: Check::OffIfTrue("KUBE_INSECURE"),
        obstacles: TERRAFORM_OVERRIDES,
        ..Client::new(variable, Form::Kubeconfig { context: Choice::ForAll("KUBE_CTX"), files })
    }
}
