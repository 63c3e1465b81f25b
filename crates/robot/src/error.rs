use std::fmt::Display;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{place}: {cause}. {next_step}.")]
    Invalid { place: String, cause: String, next_step: String },
    #[error(transparent)]
    Data(#[from] willfit_data::Error),
    #[error(transparent)]
    File(#[from] willfit_formats::Error),
}

pub(crate) fn invalid(place: impl Display, cause: impl Display, next_step: impl Display) -> Error {
    Error::Invalid { place: place.to_string(), cause: cause.to_string(), next_step: next_step.to_string() }
}

/// Names from the data, for a message.
pub(crate) fn listed<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let names: Vec<_> = names.into_iter().map(|name| format!("`{}`", name.escape_debug())).collect();
    if names.is_empty() { "none".into() } else { names.join(", ") }
}

impl From<Error> for willfit_job::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::File(error) => error.into(),
            Error::Data(error) => error.into(),
            invalid => Self::new(willfit_job::ErrorKind::BadInput, invalid),
        }
    }
}
