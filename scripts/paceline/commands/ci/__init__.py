"""Turn a change and its base into one config, whose sides each come from their own commit."""
