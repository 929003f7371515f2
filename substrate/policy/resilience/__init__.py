"""What stands between a call and a tool that is slow or flaky: a cache, a fallback, a breaker and retries."""
