"""Operations counted and priced, as data."""
