//! Collections against plain maps, across commits and evictions.

use std::collections::BTreeMap;
use std::sync::Arc;

use proptest::prelude::*;

use super::rig::MemoryStore;
use crate::collections::Collections;
use crate::state::Backing;
use crate::{Changes, Keyspace, OperatorId};

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn collections_equal_maps(actions in prop::collection::vec((0..14_u8, 0..2_u8, 0..90_u8), 0..600), names in 1..90_u8) {
        let store = Arc::new(MemoryStore::default());
        let (keyspace, ceiling) = (Keyspace::keyed(OperatorId(1)), crate::ceiling::Ceiling(usize::MAX));
        let backing = Backing { keyspace, store: Some(store.clone()), keys_expire: false, ceiling };
        let mut state = Collections::new(backing).unwrap();
        let mut models = [BTreeMap::new(), BTreeMap::new()];
        for (value, (action, key, name)) in actions.into_iter().enumerate() {
            let (model, name, value) = (&mut models[usize::from(key)], vec![name % names / 6; usize::from(name % names % 6)], vec![value as u8; value % 3 * (value % 7)]);
            let mut collection = state.open(2, &[key]);
            let owned = |(name, value): (&[u8], &[u8])| (name.to_vec(), value.to_vec());
            match action {
                0..6 => {
                    collection.put(&name, &value);
                    model.insert(name, value);
                }
                6..8 => {
                    collection.remove(&name);
                    model.remove(&name);
                }
                8 => prop_assert_eq!(collection.get(&name).unwrap(), model.get(&name).map(Vec::as_slice)),
                9 | 10 => prop_assert!(collection.leading(3).unwrap().map(owned).eq(model.clone().into_iter().take(3))),
                11 => {
                    let all = state.read(2, &[key]).unwrap();
                    prop_assert!(all.iter_from(&name).map(owned).eq(model.clone().split_off(&name)));
                    prop_assert_eq!(all.last_up_to(&name).map(|(name, _)| name), model.range(..=name).next_back().map(|(name, _)| &name[..]));
                }
                _ => {
                    let mut changes = Changes::default();
                    state.checkpoint(&mut changes);
                    store.apply(&changes);
                    prop_assert_eq!(state.written_bytes(), 0);
                    let expected = (0..).zip(&models).flat_map(|(key, model)| {
                        model.iter().map(move |(name, value)| (keyspace.store_key(&[&[2, key], &name[..]].concat()), value.clone()))
                    });
                    prop_assert!(store.0.lock().unwrap().clone().into_iter().eq(expected));
                    if action == 13 {
                        let kept_bytes = state.cached_bytes() * (value.len() % 4) / 4;
                        state.evict(kept_bytes);
                        prop_assert!(state.cached_bytes() <= kept_bytes);
                    }
                }
            }
        }
    }
}
