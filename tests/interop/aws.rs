//! Terraform with the AWS provider, through the CONNECT listener, against moto.

use std::fs;
use std::process::Stdio;

use serde::Deserialize;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::programs::{fixture, installed, run};
use crate::support::check::*;
use crate::support::proxy::Proxy;

const SECRET_KEY: &str = "not-a-real-secret-key";
const ENVIRONMENT: [(&str, &str); 4] = [
    ("AWS_ACCESS_KEY_ID", "AKIDEXAMPLE"),
    ("AWS_SECRET_ACCESS_KEY", SECRET_KEY),
    ("AWS_EC2_METADATA_DISABLED", "true"),
    ("CHECKPOINT_DISABLE", "1"),
];

#[tokio::test]
async fn terraform_fails_on_an_instance_that_does_not_stop_and_then_offers_the_change_again() {
    let project = Project::start("default: 10m, update: 12s").await;
    project.terraform("apply -auto-approve", "t2.medium").await.unwrap();

    let hold = project.dir.path().join("hold");
    fs::write(&hold, "").unwrap();
    let output = project.terraform("apply -auto-approve", "t2.micro").await.unwrap_err();
    assert_says(
        &output,
        &[
            "OperationBudgetExceeded: deadlined: stop of instance i-",
            "exceeded its 12s budget (budgets.update",
            "last state: stopping; the stop goes on, so the instance will be left stopped",
        ],
    );
    let calls = project.calls();
    let update = &calls[calls.iter().position(|call| call.action == "StopInstances").unwrap()..];
    assert!(update[1..].iter().all(|call| call.action == "DescribeInstances"), "{update:?}");
    assert!(
        update.iter().all(|call| call.operation.is_some() && call.operation == update[0].operation)
    );
    let polls: Vec<_> = update.iter().map(|call| call.at - update[0].at).collect();
    println!("the stop and its polls, in seconds: {polls:.1?}");
    // The proxy's clock and moto's start a moment apart.
    assert!(matches!(polls[..], [.., before, last] if before < 12.5 && last > 11.5), "{polls:?}");

    let plan = project.terraform("plan", "t2.micro").await.unwrap();
    assert_says(&plan, &[r#""t2.medium" -> "t2.micro""#, "0 to add, 1 to change, 0 to destroy"]);

    fs::remove_file(hold).unwrap();
    let output = project.terraform("apply -auto-approve", "t2.micro").await;
    // Two waits of 10 s each are more than the budget, but each is over when it is first polled.
    assert_says(&output.unwrap(), &["0 added, 1 changed, 0 destroyed"]);

    for call in project.calls() {
        assert!(call.verifies && !call.verifies_for_another_host, "{call:?}");
        assert!(call.attempt.starts_with("attempt=1;"), "{call:?}");
    }
    assert_eq!(project.proxy.events("operation cut").len(), 1);
    assert_omits(&project.proxy.log(), &["AKIDEXAMPLE", "Signature", SECRET_KEY]);
}

#[tokio::test]
async fn terraform_stops_retrying_a_launch_that_finds_no_capacity() {
    let project = Project::start("default: 2s").await;
    fs::write(project.dir.path().join("full"), "").unwrap();
    let output = project.terraform("apply -auto-approve", "t2.medium").await.unwrap_err();
    assert_says(&output, &["exceeded its 2s budget", "Capacity; nothing was launched"]);
    let launches = project.calls().into_iter().filter(|call| call.action == "RunInstances");
    assert!(launches.count() > 1);
}

/// What moto saw.
#[derive(Debug, Deserialize)]
struct Call {
    at: f64,
    action: String,
    attempt: String,
    operation: Option<String>,
    verifies: bool,
    verifies_for_another_host: bool,
}

struct Project {
    dir: TempDir,
    proxy: Proxy,
    port: String,
    _moto: Child,
}

impl Project {
    async fn start(budgets: &str) -> Self {
        let dir = TempDir::new().unwrap();
        let write = |name, text: &str| fs::write(dir.path().join(name), text).unwrap();
        let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        write("cert.pem", &identity.cert.pem());
        write("key.pem", &identity.signing_key.serialize_pem());
        write("main.tf", &fs::read_to_string(fixture("aws/main.tf")).unwrap());
        // With a mirror as the only source, nothing is downloaded. The override spares each command
        // a checksum of the provider, which is about a gigabyte.
        let mirror = installed("aws/plugins");
        let version = installed("aws/plugins/registry.terraform.io/hashicorp/aws/6.46.0");
        let provider = fs::read_dir(version).unwrap().next().expect("a platform").unwrap().path();
        let settings = format!(
            "provider_installation {{\n dev_overrides {{\n \"hashicorp/aws\" = {provider:?}\n }}\n \
             filesystem_mirror {{\n path = {mirror:?}\n }}\n}}\n"
        );
        write("mirror.tfrc", &settings);

        let mut moto = Command::new(installed("aws/venv/bin/python"));
        moto.arg(fixture("aws/ec2.py")).current_dir(&dir).env_clear().envs(ENVIRONMENT);
        let mut moto = moto.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let mut lines = BufReader::new(moto.stdout.as_mut().unwrap()).lines();
        let port = tokio::time::timeout(secs(120), lines.next_line()).await;
        let port = port.expect("moto starts in time").unwrap().expect("moto starts");

        let ca_file = dir.path().join("cert.pem");
        let config = format!(
            "connect: 127.0.0.1:0\nbudgets: {{ {budgets} }}\nupstreams:\n  \
             ec2: {{ kind: ec2, url: 'https://localhost:{port}', ca_file: {ca_file:?} }}"
        );
        Self { proxy: Proxy::start(&config).await, dir, port, _moto: moto }
    }

    /// The output is one line, because Terraform wraps long messages.
    async fn terraform(&self, arguments: &str, instance_type: &str) -> Result<String, String> {
        let mut command = self.proxy.shell(installed("aws/bin/terraform"));
        command.current_dir(&self.dir).args(arguments.split(' ')).arg("-no-color");
        command.envs(ENVIRONMENT).env("TF_CLI_CONFIG_FILE", "mirror.tfrc");
        // Go sends no request for `localhost` through a proxy, but compares the name by case.
        command.env("TF_VAR_endpoint", format!("https://LOCALHOST:{}", self.port));
        command.env("TF_VAR_instance_type", instance_type);
        let unwrap = |text: String| text.split_whitespace().collect::<Vec<_>>().join(" ");
        run(&mut command).await.map(unwrap).map_err(unwrap)
    }

    fn calls(&self) -> Vec<Call> {
        let log = fs::read_to_string(self.dir.path().join("calls.jsonl")).unwrap();
        log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}
