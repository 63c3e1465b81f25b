//! Runs willfit beside a user interface: on a thread, or in a web worker. Internal to willfit: no stable API.
