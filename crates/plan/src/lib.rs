//! Lifetimes, offsets and the fit search. Internal to willfit: no stable API.
