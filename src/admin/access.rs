//! `trift user` and `trift acl`: their arguments, and the commands that they stand for.

use std::io::{self, BufRead, IsTerminal, Read};
use std::net::IpAddr;

use anyhow::{Result, anyhow, ensure};
use clap::{Args, Subcommand};
use trift_client::{AclCommand, Operations, Resource, Rules, UserCommand};
use trift_config::broker::limits::MAX_ID_BYTES;
use trift_config::credentials::Secret;

use super::{Brokers, Target};
use crate::security_flags::user_name;

#[derive(Debug, Subcommand)]
pub(crate) enum UserAction {
    /// List the users who have a password
    #[command(after_help = "Example:\n  trift user list")]
    List(Target),
    /// Create a user, or change its password. The password comes from standard input
    #[command(after_help = "Example:\n  trift user set bob < bob.password")]
    Set(User),
    /// Delete a user's password. Its ACLs stay
    #[command(after_help = "Example:\n  trift user delete bob")]
    Delete(User),
}

#[derive(Debug, Args)]
pub(crate) struct User {
    /// The user's name
    #[arg(value_parser = user_name)]
    name: String,
    #[command(flatten)]
    brokers: Brokers,
}

#[derive(Debug, Subcommand)]
pub(crate) enum AclAction {
    /// List every ACL
    #[command(after_help = "Example:\n  trift acl list --output jsonl")]
    List(Target),
    /// Let a user do something
    #[command(after_help = "Example:\n  trift acl allow bob read,write topic:orders 'group:billing-*'")]
    Allow(RuleArgs),
    /// Forbid it, whatever else allows it
    #[command(after_help = "Example:\n  trift acl deny bob read topic:salaries")]
    Deny(RuleArgs),
    /// Take back what `allow` or `deny` added with the same arguments
    #[command(after_help = "Example:\n  trift acl remove bob read topic:salaries")]
    Remove(RuleArgs),
}

#[derive(Debug, Args)]
pub(crate) struct RuleArgs {
    /// A user's name, a certificate's subject, or * for everyone
    #[arg(value_parser = user_name)]
    user: String,
    /// Such as read,write or all
    operations: Operations,
    /// cluster, topic:NAME, group:NAME or transactional-id:NAME. A last * matches any rest
    #[arg(required = true)]
    resources: Vec<Resource>,
    /// Only for connections from this address [default: any]
    #[arg(long, value_name = "IP")]
    from_host: Option<IpAddr>,
    #[command(flatten)]
    brokers: Brokers,
}

pub(crate) fn user(action: UserAction) -> Result<()> {
    let (command, brokers) = match action {
        UserAction::List(Target { output, brokers }) => (UserCommand::List(output.into()), brokers),
        UserAction::Set(User { name, brokers }) => (UserCommand::Set { name, password: new_password()? }, brokers),
        UserAction::Delete(User { name, brokers }) => (UserCommand::Delete { name }, brokers),
    };
    Ok(command.run(&brokers.connect()?, &mut io::stdout())?)
}

pub(crate) fn acl(action: AclAction) -> Result<()> {
    let change = |command: fn(Rules) -> AclCommand, RuleArgs { user, operations, resources, from_host, brokers }| {
        (command(Rules { user, operations, resources, host: from_host }), brokers)
    };
    let (command, brokers) = match action {
        AclAction::List(Target { output, brokers }) => (AclCommand::List(output.into()), brokers),
        AclAction::Allow(rules) => change(AclCommand::Allow, rules),
        AclAction::Deny(rules) => change(AclCommand::Deny, rules),
        AclAction::Remove(rules) => change(AclCommand::Remove, rules),
    };
    Ok(command.run(&brokers.connect()?, &mut io::stdout())?)
}

/// Never an argument, which other users of the machine could see.
fn new_password() -> Result<Secret> {
    let line = if io::stdin().is_terminal() {
        rpassword::prompt_password("New password: ")
    } else {
        io::stdin().lock().take(MAX_ID_BYTES as u64 + 1).lines().next().unwrap_or(Ok(String::new()))
    };
    let line = line.map_err(|cause| anyhow!("cannot read the password: {cause}"))?;
    ensure!((1..=MAX_ID_BYTES).contains(&line.len()), "give a password of 1 to {MAX_ID_BYTES} bytes on standard input");
    Ok(Secret::new(line.trim_start_matches('\u{feff}').to_owned()))
}
