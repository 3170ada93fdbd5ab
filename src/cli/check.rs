//! `deadlined check`

use std::io::Write;
use std::path::PathBuf;

use anyhow::Context;

use super::wiring::{self, Wired};
use super::{block_on, names};
use crate::config::Config;

#[derive(clap::Args)]
pub struct Check {
    /// The config file.
    #[arg(long, env = "DEADLINED_CONFIG", value_name = "FILE")]
    config: PathBuf,

    /// Also connect to each URL of each upstream. No request is sent.
    #[arg(long)]
    connect: bool,

    /// Show which budgets a step gets, such as `pve qemu/1301 shutdown`.
    #[arg(long, num_args = 3, value_names = ["UPSTREAM", "RESOURCE", "ACTION"])]
    explain: Vec<String>,
}

impl Check {
    pub fn run(self) -> anyhow::Result<()> {
        let config = wiring::load(&self.config)?;
        config.check_reachable().with_context(|| self.config.display().to_string())?;
        let wired = config.upstreams.iter().map(wiring::wire).collect::<Result<Vec<_>, _>>()?;
        let mut out = std::io::stdout().lock();

        if let [name, resource, action] = &self.explain[..] {
            let names: Vec<_> = config.upstreams.iter().map(|upstream| &*upstream.name).collect();
            let profile = wired[names::position("upstream", name, &names)?].profile;
            let actions: Vec<_> = profile.actions.iter().map(|action| action.0).collect();
            let action = profile.actions[names::position("action", action, &actions)?];
            for line in config.budgets.explain(name, resource, action) {
                writeln!(out, "{line}")?;
            }
            return Ok(());
        }

        writeln!(out, "{}: ok", self.config.display())?;
        writeln!(
            out,
            "default budget: {}; rules: {}",
            config.budgets.default,
            config.budgets.rules.len()
        )?;
        for (upstream, wired) in config.upstreams.iter().zip(&wired) {
            let (kind, origin) = (wired.profile.kind, wired.origins());
            let place =
                upstream.listen.map_or("in tunnels".into(), |listen| format!("on {listen}"));
            writeln!(out, "{}: {kind} {place}, in front of {origin}", upstream.name)?;
        }
        if let Some(connect) = &config.connect {
            writeln!(
                out,
                "connect: on {}; pass-throughs: {}",
                connect.listen,
                connect.pass_through.len()
            )?;
        }
        if self.connect { block_on(connect(&config, &wired)) } else { Ok(()) }
    }
}

async fn connect(config: &Config, wired: &[Wired]) -> anyhow::Result<()> {
    let mut failed = 0;
    for (upstream, wired) in config.upstreams.iter().zip(wired) {
        for connector in &wired.connectors {
            let (name, origin) = (&upstream.name, connector.origin());
            match connector.connect().await {
                Ok(_) => writeln!(std::io::stdout(), "{name}: connected to {origin}")?,
                Err(fault) => {
                    failed += 1;
                    writeln!(std::io::stderr(), "{name}: {fault}")?;
                }
            }
        }
    }
    anyhow::ensure!(failed == 0, "{failed} of the urls cannot be used");
    Ok(())
}
