//! The gateway as a proxy: who is calling, where a request goes, and what comes back.
