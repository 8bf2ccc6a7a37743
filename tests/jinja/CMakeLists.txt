troupe_tests(jinja troupe_text OpenSSL::Crypto)
