//! What the hub's statuses mean, and what the user can do about each.

use ureq::Body;
use ureq::http::Response;

use super::MAIN;
use super::client::{CHECK_ENDPOINT, Client, Fault, error_code};
use crate::Error;

impl Client {
    pub(super) fn check_status(&self, response: &Response<Body>, file: &str) -> Result<(), Fault> {
        let (status, id, endpoint) = (response.status(), &self.id, &self.endpoint);
        let refuse = |cause: &str, next_step: &str| Err(Error::bad_input(self.name(), cause, next_step).into());
        let (noun, page) = (self.kind.noun(), self.page());
        let new_token = format!("set HF_TOKEN to a token from {endpoint}/settings/tokens");
        let spelling = format!("Check the spelling at {page}");
        match (status.as_u16(), error_code(response), self.hub.token.is_some()) {
            (200..=399, ..) => Ok(()),
            (408 | 500.., ..) => Err(Fault::Passing(format!("{endpoint} answered {status}"))),
            (_, Some("GatedRepo"), false) => refuse(
                &format!("this {noun} is gated, and no token is set"),
                &format!("Accept its licence at {page}, then {new_token}"),
            ),
            (401, Some("GatedRepo"), true) => refuse(
                &format!("this {noun} is gated, and the hub did not accept your token, which may have expired"),
                &format!("Accept its licence at {page}, then {new_token}"),
            ),
            (_, Some("GatedRepo"), true) => refuse(
                &format!("this {noun} is gated, and your token has no access to it"),
                &format!("Accept its licence at {page}, and check that HF_TOKEN may read gated {noun}s"),
            ),
            (_, Some("RevisionNotFound"), _) => match &self.pinned {
                Some(commit) => {
                    // A pin belongs to a name as it was written, so the other spelling is free of it.
                    let newest =
                        if self.revision.as_deref() == Some(MAIN) { id.clone() } else { format!("{id}@{MAIN}") };
                    refuse(
                        &format!("the run started from commit {commit}, which the hub no longer has"),
                        &format!("Name {newest} in its place to use the newest commit"),
                    )
                }
                None => refuse(
                    &format!("the hub has no branch, tag or commit `{}` of this {noun}", self.revision()),
                    &format!("{spelling}, or leave the revision out"),
                ),
            },
            // The hub does not tell a stranger whether a private model exists.
            (401, _, false) => refuse(
                &format!("the hub has no such {noun}, or it is private"),
                &format!("{spelling}; if it is private, {new_token}"),
            ),
            (401, _, true) => refuse(
                &format!("the hub did not accept your token for this {noun}"),
                &format!("{spelling}; if it is right, {new_token}"),
            ),
            (403, ..) => refuse(
                &format!("the hub refused access to this {noun}"),
                &format!("{spelling}; if it is private or gated, get access and {new_token}"),
            ),
            (404, Some("RepoNotFound"), _) => refuse(
                &format!("the hub has no such {noun}"),
                &format!("{spelling}; if it is private, HF_TOKEN needs access to it"),
            ),
            (404, ..) => {
                let or_revision = if self.revision.is_some() { " or revision" } else { "" };
                refuse(&format!("the hub has no such {noun}{or_revision}, or the {noun} has no {file}"), &spelling)
            }
            _ => Err(Error::failure(id, format!("{endpoint} answered {status} for {file}"), CHECK_ENDPOINT).into()),
        }
    }
}
