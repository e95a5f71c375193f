"""The user's images enter, and a trained model leaves. All that needs torch lies here."""
