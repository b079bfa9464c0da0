import { defineConfig } from "vitest/config";

export default defineConfig({ test: { globalSetup: "./setup.ts", testTimeout: 30_000 } });
