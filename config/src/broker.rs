//! Broker settings.
