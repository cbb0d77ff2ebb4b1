//! A request's query string. A parameter that no handler takes is an error, so that a typo never changes an answer.

use axum::extract::{FromRequestParts, Query};
use axum::http::request::Parts;

use super::problem::Problem;

pub(super) struct Parameters(Vec<(String, String)>);

impl<S: Sync> FromRequestParts<S> for Parameters {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        Ok(Self(Query::try_from_uri(&parts.uri)?.0))
    }
}

impl Parameters {
    /// An empty value counts as absent.
    pub(super) fn take(&mut self, name: &str) -> Option<String> {
        self.0.extract_if(.., |(key, _)| key == name).last().map(|(_, value)| value).filter(|value| !value.is_empty())
    }

    pub(super) fn take_flag(&mut self, name: &str) -> Result<bool, Problem> {
        let parse = |value: String| value.to_ascii_lowercase().parse();
        self.take(name)
            .map_or(Ok(false), parse)
            .map_err(|_| Problem::bad_request(format!("`{name}` is `true` or `false`")))
    }

    /// `rule` completes "`name` is".
    pub(super) fn take_parsed<T>(
        &mut self,
        name: &str,
        rule: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, Problem> {
        let refusal = || Problem::bad_request(format!("`{name}` is {rule}"));
        self.take(name).map(|value| parse(&value).ok_or_else(refusal)).transpose()
    }

    /// The parameters whose names begin with `prefix`, without it.
    pub(super) fn take_prefixed(&mut self, prefix: &str) -> Vec<(String, String)> {
        let taken = self.0.extract_if(.., |(key, _)| key.starts_with(prefix));
        taken.map(|(key, value)| (key[prefix.len()..].to_owned(), value)).collect()
    }

    pub(super) fn refuse_the_rest(self, known: &str) -> Result<(), Problem> {
        match self.0.first() {
            Some((name, _)) => {
                Err(Problem::bad_request(format!("there is no parameter `{name}` here: this route takes {known}")))
            }
            None => Ok(()),
        }
    }
}
