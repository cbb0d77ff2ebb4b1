//! What each API demands of its caller's ACLs. An API cannot be routed without a guard.
//!
//! A guard takes out of the request what the caller may not do, so a handler never sees it, and adds the refusals to
//! the handler's response.

mod administration;
mod groups;
mod records;
mod transactions;

use super::{Call, Reply};
use crate::security::Access;
use crate::wire::ErrorCode;

pub(super) type Amend<R> = Box<dyn FnOnce(&mut R) + Send>;

/// Either serve what is left of the request and perhaps amend the response, or answer this instead.
pub(super) type Verdict<R> = Result<Option<Amend<R>>, Reply<R>>;

pub(super) trait Guarded {
    type Response;

    fn screen(&mut self, access: &Access, call: &Call<'_>) -> Verdict<Self::Response>;
}

pub(super) fn screen<Q: Guarded>(call: &Call<'_>, request: &mut Q) -> Verdict<Q::Response> {
    call.access.as_ref().map_or(Ok(None), |access| request.screen(access, call))
}

/// Implements `Guarded` for each module's request, with the module's names in scope.
macro_rules! guards {
    ($($module:ident($request:pat, $access:pat, $call:pat) $body:block)*) => {$(
        impl super::Guarded for crate::api::$module::Request {
            type Response = crate::api::$module::Response;

            fn screen(
                &mut self,
                $access: &crate::security::Access,
                $call: &crate::api::Call<'_>,
            ) -> super::Verdict<Self::Response> {
                #[allow(unused_imports)]
                use crate::api::$module::*;
                let $request = self;
                $body
            }
        }
    )*};
}
use guards;

/// All or nothing.
fn whole<R>(allowed: Result<(), ErrorCode>, refusal: impl FnOnce(ErrorCode) -> R) -> Verdict<R> {
    allowed.map(|()| None).map_err(|code| Reply::Now(refusal(code)))
}

/// Takes out the items that fail `check`, and adds their refusals to the response's `results`.
fn each<T, U: Send + 'static, R: 'static>(
    items: &mut Vec<T>,
    check: impl Fn(&T) -> Result<(), ErrorCode>,
    refusal: impl Fn(T, ErrorCode) -> U,
    results: fn(&mut R) -> &mut Vec<U>,
) -> Verdict<R> {
    let mut refused = Vec::new();
    for item in std::mem::take(items) {
        match check(&item) {
            Ok(()) => items.push(item),
            Err(code) => refused.push(refusal(item, code)),
        }
    }
    if refused.is_empty() { Ok(None) } else { Ok(Some(Box::new(move |response| results(response).extend(refused)))) }
}

/// Serves the request, and then hides in the response what the caller may not see.
fn censor<R>(access: &Access, hide: impl FnOnce(&Access, &mut R) + Send + 'static) -> Verdict<R> {
    let access = access.clone();
    Ok(Some(Box::new(move |response| hide(&access, response))))
}

/// Amends the response by both verdicts.
fn both<R: 'static>(first: Verdict<R>, second: Verdict<R>) -> Verdict<R> {
    let amends = [first?, second?];
    Ok(Some(Box::new(move |response| amends.into_iter().flatten().for_each(|amend| amend(response)))))
}

/// A `TopicResult` that gives `$error` to each partition of `$topic`. Both types must be in scope.
macro_rules! refused_topic {
    ($topic:expr, $error:expr, |$partition:ident| $index:expr) => {{
        #[allow(clippy::needless_update)]
        let refuse = |index| PartitionResult { index, error: $error, ..Default::default() };
        let partitions = $topic.partitions.iter().map(|$partition| refuse($index)).collect();
        #[allow(clippy::needless_update)]
        let refused = TopicResult { name: $topic.name.clone(), partitions, ..Default::default() };
        refused
    }};
    ($topic:expr, $error:expr) => {
        refused_topic!($topic, $error, |partition| partition.index)
    };
}
use refused_topic;
