//! The willfit playground, for the desktop and the browser. Internal to willfit: no stable API.
