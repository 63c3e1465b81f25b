//! Files to rows to tokens. Internal to willfit: no stable API.
