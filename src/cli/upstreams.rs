//! The flags that name upstreams, for `serve` and `run` alike. Each dialect declares its own.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, anyhow};
use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, Id};

use crate::config::{Origin, UpstreamConfig};
use crate::dialect::clients::{Flag, Takes};
use crate::dialect::{PROFILES, Profile};
use crate::tls::{Fingerprint, Trust};

#[derive(Args)]
pub struct UpstreamFlags {
    #[command(flatten)]
    apis: Apis,

    /// The kubeconfig of a Kubernetes or Harvester cluster.
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context [default: its current one].
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,

    /// Open tunnels to the cluster too. A client that pins its CA or has a certificate then fails.
    #[arg(long, value_parser = BoolishValueParser::new())]
    pub open_tunnel: bool,

    /// Trust this CA for the upstream. On a Proxmox node it is /etc/pve/pve-root-ca.pem.
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,

    /// Trust the upstream certificate with this SHA-256. May be repeated.
    #[arg(long, value_name = "SHA256", value_delimiter = ',')]
    fingerprint: Vec<Fingerprint>,

    /// Do not check the upstream's certificate.
    #[arg(long, value_parser = BoolishValueParser::new())]
    insecure: bool,
}

/// What the dialects' flags were given. URLs are still text, because clap's error would repeat one
/// with a password in it.
struct Apis(Vec<(&'static Profile, Takes, String)>);

impl UpstreamFlags {
    pub fn ids() -> Vec<Id> {
        Self::augment_args(Command::new("")).get_arguments().map(Arg::get_id).cloned().collect()
    }

    /// The flags that each name an upstream, for a message.
    pub fn choices() -> String {
        let kinds: Vec<_> =
            flags().map(|(profile, _)| profile.kind).chain(["kubeconfig"]).collect();
        format!("--{}", kinds.join(", --"))
    }

    /// The URL that this API's flag gives, for an upstream with a listener.
    pub fn url(&self, profile: &Profile) -> anyhow::Result<Option<Origin>> {
        let mut given = self.apis.0.iter().filter(|(it, ..)| it.kind == profile.kind);
        let url = given.find(|(_, takes, _)| matches!(takes, Takes::Url { .. }));
        url.map(|(_, _, url)| parse(profile, url)).transpose()
    }

    /// The upstreams that only tunnels reach, so that their clients go on using the real host names.
    pub fn tunnelled(&self) -> anyhow::Result<Vec<UpstreamConfig>> {
        let mut all = Vec::new();
        for (profile, takes, value) in &self.apis.0 {
            let kind = profile.kind;
            let (name, url) = match takes {
                Takes::Url { .. } => continue,
                Takes::Region { url } => (
                    format!("{kind}-{value}"),
                    url(value).map_err(|why| anyhow!("--{kind}: {why}"))?,
                ),
                Takes::Nothing { url } => (kind.to_owned(), (*url).to_owned()),
            };
            all.push(UpstreamConfig::new(&name, kind.into(), None, parse(profile, &url)?));
        }
        Ok(all)
    }

    /// `None` unless a flag says whom to trust.
    pub fn trust(&self) -> anyhow::Result<Option<Trust>> {
        let trust = Trust::choose(self.ca_file.clone(), self.fingerprint.clone(), self.insecure)
            .context("keep only one of --ca-file, --fingerprint and --insecure")?;
        Ok(Some(trust).filter(|trust| *trust != Trust::System))
    }
}

pub fn flags() -> impl Iterator<Item = (&'static Profile, Flag)> {
    PROFILES.iter().filter_map(|&profile| Some((profile, profile.flag?)))
}

fn parse(profile: &Profile, url: &str) -> anyhow::Result<Origin> {
    url.parse().map_err(|why| anyhow!("--{}: {why}", profile.kind))
}

impl Args for Apis {
    fn augment_args(command: Command) -> Command {
        command.args(flags().map(|(profile, Flag { help, takes })| {
            let arg = Arg::new(profile.kind).long(profile.kind).help(help);
            match takes {
                Takes::Url { .. } => arg.value_name("URL").hide_env_values(true),
                Takes::Region { .. } => {
                    arg.value_name("REGION").action(ArgAction::Append).value_delimiter(',')
                }
                Takes::Nothing { .. } => {
                    arg.action(ArgAction::SetTrue).value_parser(BoolishValueParser::new())
                }
            }
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Apis {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = flags().flat_map(|(profile, Flag { takes, .. })| {
            let values: BTreeSet<_> = match takes {
                Takes::Nothing { .. } => {
                    matches.get_flag(profile.kind).then(String::new).into_iter().collect()
                }
                _ => matches.get_many(profile.kind).into_iter().flatten().cloned().collect(),
            };
            values.into_iter().map(move |value| (profile, takes, value))
        });
        Ok(Self(given.collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|given| *self = given)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tunnelled(arguments: &[&str]) -> anyhow::Result<Vec<String>> {
        let command = UpstreamFlags::augment_args(Command::new("").no_binary_name(true));
        let flags = UpstreamFlags::from_arg_matches(&command.try_get_matches_from(arguments)?)?;
        Ok(flags.tunnelled()?.iter().map(|it| format!("{} {}", it.name, it.url)).collect())
    }

    #[test]
    fn each_region_is_one_upstream_at_its_own_host() {
        let given = ["--ec2", "us-gov-west-1,cn-north-1", "--azure", "--ec2", "us-gov-west-1"];
        let expected = [
            "ec2-cn-north-1 https://ec2.cn-north-1.amazonaws.com.cn",
            "ec2-us-gov-west-1 https://ec2.us-gov-west-1.amazonaws.com",
            "azure https://management.azure.com",
        ];
        assert_eq!(tunnelled(&given).unwrap(), expected);
    }

    #[test]
    fn nothing_else_is_a_region() {
        for text in ["", "us-east-1a", "us-east", "US-EAST-1", "a.example/us-east-1"] {
            assert!(tunnelled(&["--ec2", text]).is_err(), "{text}");
        }
    }
}
