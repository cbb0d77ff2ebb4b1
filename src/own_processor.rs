//! How a processor reaches the broker in its own process, whatever that broker asks of other clients.

use anyhow::Result;
use trift_config::broker::{BrokerSettings, OWN_PROCESSOR};
use trift_config::credentials::{ClientSecurity, Login, Mechanism};
use trift_config::listener::{ListenerSettings, Security};

/// Gives it a loopback listener of its own, unless the main one will do. Where ACLs count, it logs in there with a
/// password that never leaves the process.
pub(crate) fn admit(broker: &mut BrokerSettings) -> Result<ClientSecurity> {
    let mut client = ClientSecurity::default();
    if broker.all_listeners().iter().any(|listener| listener.security.authenticates()) {
        let password = trift_trust::random_secret()?;
        broker.own_processor_password = Some(password.clone());
        client.kind = Security::SaslPlaintext;
        client.login = Some(Login { mechanism: Mechanism::ScramSha256, user: OWN_PROCESSOR.into(), password });
    } else if broker.kafka_security == Security::Plaintext && broker.advertise.is_none() {
        return Ok(client);
    }
    let (name, address) = (OWN_PROCESSOR.into(), "127.0.0.1:0".into());
    broker.listeners.push(ListenerSettings { name, address, advertise: None, security: client.kind });
    Ok(client)
}
