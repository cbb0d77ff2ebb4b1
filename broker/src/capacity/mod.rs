//! What a node's connections share, and how it is divided so that a slow or greedy client cannot starve the others.
//!
//! A client is told from another by its address. One address can take only three quarters of any pool, and waits in
//! a queue of its own for more. A connection that holds memory which others wait for must keep its `Pace`.

mod pace;
mod pool;
mod tenant;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use trift_config::broker::BrokerSettings;
use trift_config::broker::limits::{CONCURRENT_READS, MAX_STALL};

pub(crate) use pace::Pace;
use pool::Pools;
pub(crate) use pool::{Kind, Share};
pub(crate) use tenant::Tenant;

use crate::metrics::Metrics;

pub(crate) struct Capacity {
    max_connections: usize,
    pools: Arc<Pools>,
    register: Arc<Mutex<Register>>,
    metrics: Arc<Metrics>,
}

#[derive(Default)]
struct Register {
    addresses: BTreeMap<IpAddr, Address>,
    connections: usize,
}

struct Address {
    pools: Arc<Pools>,
    /// By the number of the connection. Never empty.
    tenants: BTreeMap<u64, Arc<Tenant>>,
}

/// One of `--max-connections`, until it is dropped or a newcomer takes it.
pub(crate) struct Place {
    pub(crate) tenant: Arc<Tenant>,
    address: IpAddr,
    number: u64,
    register: Arc<Mutex<Register>>,
}

impl Capacity {
    pub(crate) fn new(settings: &BrokerSettings, metrics: Arc<Metrics>) -> Self {
        let pools = Pools::new(|kind| match kind {
            Kind::Requests | Kind::LargeRequests | Kind::Responses => settings.pool_bytes,
            Kind::Reads => CONCURRENT_READS,
            Kind::Decompressions => settings.decompressions,
        });
        Self { max_connections: settings.max_connections, pools: Arc::new(pools), register: Arc::default(), metrics }
    }

    pub(crate) fn admit(&self, number: u64, address: IpAddr) -> Option<Place> {
        let (mut register, address) = (self.register.lock(), address.to_canonical());
        if register.connections >= self.max_connections {
            register.displace_for(address)?.evict("its place was needed: raise --max-connections");
        }
        register.connections += 1;
        let neighbours = register.addresses.entry(address).or_insert_with(|| {
            let pools = Pools::new(|kind| self.pools[kind].size - self.pools[kind].size / 4);
            Address { pools: Arc::new(pools), tenants: BTreeMap::new() }
        });
        let pools = [&neighbours.pools, &self.pools].map(Arc::clone);
        let tenant = Arc::new(Tenant::new(address, pools, Arc::clone(&self.metrics)));
        neighbours.tenants.insert(number, Arc::clone(&tenant));
        Some(Place { tenant, address, number, register: Arc::clone(&self.register) })
    }
}

impl Register {
    /// Removes the longest silent connection of the address that has most, if the newcomer has a better claim.
    fn displace_for(&mut self, newcomer: IpAddr) -> Option<Arc<Tenant>> {
        let (address, greediest) = self.addresses.iter().max_by_key(|(_, it)| it.tenants.len())?;
        let (number, quietest) = greediest.tenants.iter().min_by_key(|(_, tenant)| tenant.heard_at())?;
        let newcomers = self.addresses.get(&newcomer).map_or(0, |it| it.tenants.len());
        // With a lead of only one, two addresses would take a place from each other for ever.
        let must_yield = greediest.tenants.len() > newcomers + 1 || quietest.heard_at().elapsed() >= MAX_STALL;
        let (address, number) = must_yield.then_some((*address, *number))?;
        self.remove(address, number)
    }

    fn remove(&mut self, address: IpAddr, number: u64) -> Option<Arc<Tenant>> {
        let tenants = &mut self.addresses.get_mut(&address)?.tenants;
        let tenant = tenants.remove(&number)?;
        if tenants.is_empty() {
            self.addresses.remove(&address);
        }
        self.connections -= 1;
        Some(tenant)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.register.lock().remove(self.address, self.number);
    }
}
