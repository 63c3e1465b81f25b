//! Robot data: LeRobot sets to samples.
//!
//! Internal to willfit: no stable API.
