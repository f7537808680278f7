"""`skimrank bench check`: does skimrank give right scores on this card, and how fast?"""
