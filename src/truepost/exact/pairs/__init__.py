"""The posteriors of conjugate pairs. `product` joins the independent `families` that one model may hold."""
